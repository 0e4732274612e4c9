"""The inputs of each step, as a pure function of the seed and the step number."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowmatch.core.fields import per_row
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising, Flow
from flowmatch.training.recipe import Recipe


@dataclass(frozen=True)
class Part:
    """One of `count` near-equal parts of a batch."""

    index: int
    count: int

    @property
    def rows(self) -> slice:
        return slice(self.index, None, self.count)


class Batch(NamedTuple):
    x1: Tensor
    label: Tensor | None
    quantiles: Tensor
    """Uniform draws, for the time distribution to turn into times."""


@dataclass(frozen=True)
class ImageLoss:
    """The objective on each step's batch."""

    objective: Denoising
    data: ImageSet
    recipe: Recipe
    device: torch.device

    def __call__(self, flow: Flow, step: int, part: Part) -> Tensor:
        """The part's share of the mean. The whole batch is drawn and paired, however it is cut."""
        x1, label, quantiles = draw_batch(self.data, self.recipe, step, self.device)
        t = self.objective.times(quantiles)
        if part.count == 1:
            return self.objective(flow, x1, label, t=t).mean()
        x0, rows = self.objective.pairing(torch.empty_like(x1).normal_(), x1, label), part.rows
        with seeded_torch(stream(self.recipe.seed, f"dropout of part {part.index}", step), self.device):
            losses = self.objective(
                flow, x1[rows], None if label is None else label[rows], x0=x0[rows], t=t[rows]
            )
        return losses.sum() / len(x1)


def draw_batch(data: ImageSet, recipe: Recipe, step: int, device: torch.device) -> Batch:
    size = recipe.batch_size
    rows = rows_at(len(data.train), recipe.seed, step * size, (step + 1) * size)
    # All four are always drawn, so that runs which differ in one option share the rest.
    random = stream(recipe.seed, "batch", step)
    flips, drops, quantiles = random.random((3, size))
    strata = random.permutation(size)

    x1 = data.train.images(rows).to(device)
    if recipe.mirror:
        x1 = torch.where(per_row(torch.from_numpy(flips < 0.5).to(device), x1), x1.flip(-1), x1)
    label = None
    if data.classes:
        known = data.train.labels[rows]
        dropped = (known < 0) | (drops < recipe.class_dropout)
        label = torch.from_numpy(np.where(dropped, len(data.classes), known)).to(device)
    if recipe.stratified_times:
        quantiles = (strata + quantiles) / size
    return Batch(x1, label, torch.from_numpy(quantiles).float().to(device))


def rows_at(count: int, seed: int, start: int, stop: int) -> np.ndarray:
    """Positions `start` to `stop` of an endless run of shuffled passes over `count` images."""
    passes = range(start // count, (stop - 1) // count + 1)
    parts = [_order(count, seed, n)[max(start - n * count, 0) : stop - n * count] for n in passes]
    return np.concatenate(parts)


@lru_cache(maxsize=2)
def _order(count: int, seed: int, number: int) -> np.ndarray:
    return stream(seed, "order", number).permutation(count)
