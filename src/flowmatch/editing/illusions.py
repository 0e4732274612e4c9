"""Illusions as lists of terms. In each, the sum of B_k A_k is the identity."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from flowmatch.core.fields import Condition, State
from flowmatch.editing.factorizations import Factorization
from flowmatch.editing.views import View
from flowmatch.sampling.engine import Engine, Technique
from flowmatch.sampling.terms import Conditions, Term


def anagram_terms(prompts: Sequence[Condition], views: Sequence[View]) -> list[Term]:
    """v = the mean over k of A_k^-1 v(A_k x, prompt k)."""
    return [
        Term(prompt, 1 / len(views), before=view.apply, after=view.undo)
        for prompt, view in zip(prompts, views, strict=True)
    ]


def hybrid_terms(prompts: Sequence[Condition], split: Factorization) -> list[Term]:
    """v = the sum over k of f_k v(x, prompt k), for the components f_k."""
    return [Term(prompt, after=part) for prompt, part in zip(prompts, split.components, strict=True)]


def summing(terms: Sequence[Term]) -> Technique:
    """Sample the guided sum of `terms`, which name their own prompts."""

    def technique(engine: Engine, prompts: Conditions, x0: Tensor) -> Iterator[State]:
        return engine.integrate(engine.guided(terms), x0)

    return technique
