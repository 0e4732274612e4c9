"""Sampling every class of a trained model, to learn whether it copies its training images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from torch import Tensor

from flowmatch.core.fields import Condition
from flowmatch.data import ImageSet
from flowmatch.evaluation.copying import CopyFinder, Match, Verdict
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.batches import rows_at
from flowmatch.training.encoding import Views
from flowmatch.training.plan import Hyperparameters
from flowmatch.training.workload import (
    PREVIEW_SAMPLER,
    SAMPLES_PER_SUSPECT,
    SUSPECTS,
    SWEEP_STEPS,
    Workload,
)

_SUSPICIOUS_RATIO = 0.75
_COPIES_OF_A_COPIED_CLASS = 3
_MOST_OTHER_COPIES = 24
_MOST_CLASSES_KEPT, _KEPT_OF_A_CLASS = 100, 3


@dataclass(frozen=True)
class Checked:
    prompt: Condition
    match: Match
    image: Tensor


@dataclass(frozen=True)
class CopyCheck:
    verdict: Verdict
    finder: CopyFinder
    sampler: Sampler
    shown: Sequence[Checked]
    """Made by `sampler`, as a user would get them."""
    other_copies: Sequence[Checked]
    by_class: Mapping[Condition, Sequence[Tensor]]
    """The first few samples of the first classes."""


def seen_rows(data: ImageSet, recipe: Hyperparameters) -> np.ndarray:
    """A short run on a large set meets only some of its images, and can have copied no others."""
    return rows_at(len(data.train), recipe.seed, 0, min(len(data.train), recipe.steps * recipe.batch_size))


def check_copying(model: Model, data: ImageSet, recipe: Hyperparameters, views: int = 0) -> CopyCheck:
    """Look at each class at least once, and then more closely at those that came nearest to copying.

    A latent model was trained on so many `views`, of which some may be crops.
    """
    workload = Workload(recipe.steps, recipe.batch_size, len(model.prompts), model.card.codec.is_latent)
    rows = np.arange(len(data.train)) if views else np.sort(seen_rows(data, recipe))
    finder = CopyFinder(
        data.train, rows, data.test, recipe.mirror, Views(data.train, recipe.mirror).crops(views)
    )

    ratios: list[tuple[Condition, float]] = []
    other_copies: list[Checked] = []
    by_class: dict[Condition, list[Tensor]] = {prompt: [] for prompt in model.prompts[:_MOST_CLASSES_KEPT]}

    def look(
        prompts: Sequence[Condition], count: int, sampler: Sampler, seed: int, kept: int = 0
    ) -> Iterator[Checked]:
        generation = Generation(model, prompts, count, sampler, seed)
        for batch, _, state, _ in generation.frames():
            for row, match, image in zip(batch, finder.match([state.x]), state.x, strict=True):
                prompt = generation.prompt(row)
                ratios.append((prompt, match.ratio))
                if prompt in by_class and len(by_class[prompt]) < kept:
                    by_class[prompt].append(image.clone())
                yield Checked(prompt, match, image)

    def count_copies(samples: Iterator[Checked]) -> int:
        copies = 0
        for each in samples:
            copies += finder.is_copy(each.match)
            if finder.is_copy(each.match) and len(other_copies) < _MOST_OTHER_COPIES:
                other_copies.append(each)
        return copies

    sampler = model.sampler.updated({"steps": min(model.sampler.steps, 50)})
    shown = list(look(model.prompts, workload.report_samples, sampler, seed=0, kept=_KEPT_OF_A_CLASS))
    # These are the very samples of the last preview, which is shared only if none of them is a copy.
    in_preview = count_copies(look(model.prompts, workload.preview_samples, PREVIEW_SAMPLER, seed=0))
    quick = sampler.updated({"steps": SWEEP_STEPS})  # It keeps the guidance, which brings copies out.
    count_copies(look(model.prompts, workload.sweep_samples, quick, seed=1, kept=1))

    # One small class may be copied whole and still be a small share of all samples.
    ranked = dict.fromkeys(
        prompt for prompt, ratio in sorted(ratios, key=itemgetter(1)) if ratio < _SUSPICIOUS_RATIO
    )
    copied_classes = tuple(
        str(prompt)
        for seed, prompt in enumerate(list(ranked)[: SUSPECTS if len(model.prompts) > 1 else 0], 2)
        if count_copies(look([prompt], SAMPLES_PER_SUSPECT, quick, seed)) >= _COPIES_OF_A_COPIED_CLASS
    )
    copies = sum(ratio < finder.limit for _, ratio in ratios)
    verdict = Verdict(
        len(ratios), copies, len(model.classes), copied_classes, previews_are_new=not in_preview
    )
    return CopyCheck(verdict, finder, sampler, shown, other_copies, by_class)
