"""Learning to reach in a few steps the samples that a model reaches in many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from flowmatch.core.fields import Condition
from flowmatch.flow.wrapper import FLOOR
from flowmatch.models import Model
from flowmatch.sampling.fitted import Fitted, multistep
from flowmatch.sampling.sampler import Sampler, legs
from flowmatch.sampling.solvers import SOLVERS, euler
from flowmatch.training.batches import rows_at

_GRID_GAIN = 3  # The grid has farther to move than the coefficients, at the same learning rate.


class FewStepSampler(nn.Module):
    """A flow, and a solver for it that starts as `sampler`'s and whose every number can be trained.

    Coefficients are changes to that solver, so moving a time keeps the steps consistent.
    """

    def __init__(self, model: Model, sampler: Sampler) -> None:
        super().__init__()
        flow = model.flow
        self.model, self.flow, self.guidance = model, flow, sampler.guidance
        self.begin, self.end = flow.span[0], min(flow.span[1], 1 - FLOOR)
        self.solve = SOLVERS[sampler.solver]
        times = sorted({t for _, times in legs(sampler, flow.span, self.begin) for t in times})
        self.lengths = nn.Parameter(torch.tensor(times).diff().log() / _GRID_GAIN)
        self.offsets = nn.Parameter(torch.zeros(sampler.steps))
        self.gain = nn.Parameter(torch.zeros(()))
        self.corrections = nn.Parameter(torch.zeros(sampler.steps, sampler.steps + 2))

    def solver(self) -> tuple[Tensor, list[Tensor]]:
        """A multistep solver is linear, so running it on unit vectors gives its weights."""
        lengths = (1 - self.begin) * (_GRID_GAIN * self.lengths).softmax(0)
        times, unit = (
            self.begin + lengths.cumsum(0) - lengths,
            torch.eye(len(lengths) + 1, device=lengths.device),
        )
        rows = [math.hypot(self.begin, 1 - self.begin) * (1 + self.gain) * unit[0]]

        def field(x: Tensor, t: float) -> Tensor:
            i = len(rows) - 1
            # Successive velocities are alike, so their differences are the better directions to search.
            directions = torch.cat([x[None], unit[:2], unit[2 : i + 2] - unit[1 : i + 1]])
            return unit[i + 1] + self.corrections[i, : i + 3] @ directions

        grid: list[Any] = [*times, 1.0]
        for solve, leg in [(self.solve, grid[:-1]), (euler, grid[-2:])]:
            for state in solve(field, rows[-1], leg):
                rows.append(state.x)
        asked = (times + self.offsets * lengths).clamp(self.begin, self.end)
        return asked, [row[: i + 1] for i, row in enumerate(rows)]

    def fitted(self) -> Fitted:
        times, weights = self.solver()
        return Fitted(
            guidance=self.guidance,
            times=tuple(times.tolist()),
            weights=tuple(tuple(row.tolist()) for row in weights),
        )

    def forward(self, x0: Tensor, prompts: Sequence[Condition]) -> Tensor:
        """The final states (B, *state_shape) from the noise `x0`, for one prompt a row."""
        weak = self.model.card.autoguided and self.guidance != 1
        label = self.model.conditioning.labels(
            [None] * len(x0) * (self.guidance != 1 and not weak) + [*prompts]
        )
        label = label if label is None else label.to(x0.device)

        def field(x: Tensor, t: float) -> Tensor:
            if weak:
                return torch.lerp(self.flow.weaker()(x, t, label), self.flow(x, t, label), self.guidance)
            if self.guidance == 1:
                return self.flow(x, t, label)
            both = self.flow(torch.cat([x, x]), t, label)
            return torch.lerp(both[: len(x)], both[len(x) :], self.guidance)

        times, weights = self.solver()
        *_, last = multistep(field, x0, times.unbind(), weights)
        return self.model.card.codec.clip(last.x)


@dataclass(frozen=True)
class MatchingLoss:
    """How far a `FewStepSampler` ends from the `samples` (N, *state_shape) that many steps gave."""

    samples: Tensor
    seed: int
    batch_size: int

    def __call__(self, sampler: FewStepSampler, step: int, part: slice) -> Tensor:
        rows = rows_at(len(self.samples), self.seed, step * self.batch_size, (step + 1) * self.batch_size)
        return self.errors(sampler, rows[part].tolist()).sum() / len(rows)

    def errors(self, sampler: FewStepSampler, rows: list[int]) -> Tensor:
        """The root of each row's squared error, so that the few which end on another image do not rule."""
        model = sampler.model
        x0 = model.noise(self.seed, rows).to(sampler.lengths.device)
        error = sampler(x0, [model.prompts[row % len(model.prompts)] for row in rows]) - self.samples[
            rows
        ].to(x0)
        return (error.reshape(len(rows), -1).square().mean(1) + 1e-8).sqrt()
