"""The inputs of each step, as a pure function of the seed and the step number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowmatch.conditioning import Conditioning
from flowmatch.core.fields import per_row
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising, Flow
from flowmatch.sampling.terms import unchanged
from flowmatch.training.plan import Hyperparameters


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
    conditioning: Conditioning
    recipe: Hyperparameters
    device: torch.device
    as_states: Callable[[Tensor], Tensor] = unchanged
    """From the rows of `data` to states of the flow."""

    def __call__(self, flow: Flow, step: int, part: slice) -> Tensor:
        """The share of the mean that the rows `part` give. The whole batch is drawn and paired first."""
        x1, label, quantiles = self.batch(step)
        t = self.objective.times(quantiles)
        if part.step == 1:
            return self.objective(flow, x1, label, t=t).mean()
        x0 = self.objective.pairing(torch.empty_like(x1).normal_(), x1, label)
        with seeded_torch(stream(self.recipe.seed, f"dropout of part {part.start}", step), self.device):
            losses = self.objective(
                flow, x1[part], None if label is None else label[part], x0=x0[part], t=t[part]
            )
        return losses.sum() / len(x1)

    def batch(self, step: int) -> Batch:
        split, recipe, size = self.data.train, self.recipe, self.recipe.batch_size
        rows = rows_at(len(split), recipe.seed, step * size, (step + 1) * size)
        # All four are always drawn, so that runs which differ in one option share the rest.
        random = stream(recipe.seed, "batch", step)
        flips, drops, quantiles = random.random((3, size))
        strata = random.permutation(size)

        x1 = self.as_states(split.images(rows).to(self.device))
        if recipe.mirror:
            x1 = torch.where(per_row(torch.from_numpy(flips < 0.5).to(self.device), x1), x1.flip(-1), x1)
        label = self.conditioning.of_images(split, rows, dropped=drops < recipe.class_dropout)
        if recipe.stratified_times:
            quantiles = (strata + quantiles) / size
        return Batch(
            x1,
            label if label is None else label.to(self.device),
            torch.from_numpy(quantiles).float().to(self.device),
        )


def rows_at(count: int, seed: int, start: int, stop: int) -> np.ndarray:
    """Positions `start` to `stop` of an endless run of shuffled passes over `count` images."""
    passes = range(start // count, (stop - 1) // count + 1)
    parts = [_order(count, seed, n)[max(start - n * count, 0) : stop - n * count] for n in passes]
    return np.concatenate(parts)


@lru_cache(maxsize=2)
def _order(count: int, seed: int, number: int) -> np.ndarray:
    return stream(seed, "order", number).permutation(count)
