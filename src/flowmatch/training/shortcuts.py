"""Learning to reach in a few steps the samples that a model reaches in many."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from flowmatch.core.randomness import seeded_noise
from flowmatch.flow import Flow
from flowmatch.flow.wrapper import FLOOR
from flowmatch.sampling.fitted import Fitted, multistep
from flowmatch.sampling.sampler import Sampler, legs
from flowmatch.sampling.solvers import SOLVERS, euler
from flowmatch.training.batches import Part, rows_at

_GRID_GAIN = 3  # The grid has farther to move than the coefficients, at the same learning rate.


class Shortcut(nn.Module):
    """A flow, and a solver for it that starts as `sampler`'s and whose every number can be trained.

    Coefficients are changes to that solver, so moving a time keeps the steps consistent.
    """

    def __init__(self, flow: Flow, sampler: Sampler, classes: int, pixels: bool) -> None:
        super().__init__()
        self.flow, self.guidance, self.classes, self.pixels = flow, sampler.guidance, classes, pixels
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

    def forward(self, x0: Tensor, label: Tensor | None) -> Tensor:
        def field(x: Tensor, t: float) -> Tensor:
            if label is None or self.guidance == 1:
                return self.flow(x, t, label)
            both = self.flow(torch.cat([x, x]), t, torch.cat([torch.full_like(label, self.classes), label]))
            return torch.lerp(both[: len(x)], both[len(x) :], self.guidance)

        times, weights = self.solver()
        *_, last = multistep(field, x0, times.unbind(), weights)
        return last.x.clamp(-1, 1) if self.pixels else last.x


@dataclass(frozen=True)
class Imitation:
    """The loss of a `Shortcut` on the `samples` that a seed gave, for which the `labels` took turns."""

    samples: Tensor
    labels: Tensor | None
    seed: int
    batch_size: int

    def __call__(self, shortcut: Shortcut, step: int, part: Part) -> Tensor:
        rows = rows_at(len(self.samples), self.seed, step * self.batch_size, (step + 1) * self.batch_size)
        return self.errors(shortcut, rows[part.rows].tolist()).sum() / len(rows)

    def errors(self, shortcut: Shortcut, rows: list[int]) -> Tensor:
        """The root of each row's squared error, so that the few which end on another image do not rule."""
        device = shortcut.lengths.device
        x0 = seeded_noise(self.seed, rows, self.samples.shape[1:]).to(device)
        label = None if self.labels is None else self.labels[torch.tensor(rows) % len(self.labels)].to(device)
        error = shortcut(x0, label) - self.samples[rows].to(x0)
        return (error.reshape(len(rows), -1).square().mean(1) + 1e-8).sqrt()
