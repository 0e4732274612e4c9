"""Illusions as lists of terms. In each, the sum of B_k A_k is the identity."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from flowmatch.codecs import Codec
from flowmatch.core.fields import Condition, State
from flowmatch.editing.edits import renoising
from flowmatch.editing.factorizations import Factorization
from flowmatch.editing.through_pixels import synchronized
from flowmatch.editing.views import View
from flowmatch.sampling.engine import Engine, Technique
from flowmatch.sampling.terms import Conditions, LinearMap, Term, unchanged


def anagram_terms(prompts: Sequence[Condition], views: Sequence[View]) -> list[Term]:
    """v = the mean over k of A_k^-1 v(A_k x, prompt k)."""
    return [
        Term(prompt, 1 / len(views), before=view.apply, after=view.undo)
        for prompt, view in zip(prompts, views, strict=True)
    ]


def hybrid_terms(prompts: Sequence[Condition], split: Factorization) -> list[Term]:
    """v = the sum over k of f_k v(x, prompt k), for the components f_k."""
    return [Term(prompt, after=part) for prompt, part in zip(prompts, split.components, strict=True)]


def summing(terms: Sequence[Term], codec: Codec) -> Technique:
    """Sample the guided sum of `terms`, which name their own prompts."""

    def combine(pictures: Sequence[Tensor]) -> Tensor:
        parts = (term.weight * term.after(each) for term, each in zip(terms, pictures, strict=True))
        return torch.stack([*parts]).sum(0)

    def technique(engine: Engine, prompts: Conditions, x0: Tensor) -> Iterator[State]:
        if not codec.is_latent:
            return engine.integrate(engine.guided(terms), x0)
        fields = [engine.guided([Term(term.condition)]) for term in terms]
        return synchronized(engine, codec, fields, [term.before for term in terms], combine, x0)

    return technique


def keeping(image: Tensor, kept: LinearMap, codec: Codec) -> Technique:
    """Take the component `kept` from `image` (C, H, W), and generate the rest."""

    def technique(engine: Engine, prompts: Conditions, x0: Tensor) -> Iterator[State]:
        def combine(pictures: Sequence[Tensor]) -> Tensor:
            return pictures[0] + kept(image.to(x0) - pictures[0])

        return synchronized(engine, codec, [engine.guided([Term(prompts)])], [unchanged], combine, x0)

    return technique if codec.is_latent else renoising(image, 0, kept)
