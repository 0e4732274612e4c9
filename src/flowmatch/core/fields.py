"""The path from noise (t = 0) to data (t = 1), and the velocity fields that follow it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

Condition = str | int | None
"""A class name or text prompt, a class index, or no condition."""


@dataclass(frozen=True)
class Weak:
    """Asks for the velocity of a model's weaker self under `condition`."""

    condition: Condition


Field = Callable[[Tensor, float], Tensor]
"""A velocity `(x, t) -> v` on a batch."""

FieldMaker = Callable[[Sequence[Condition | Weak]], Field]
"""Gives the unguided field for one condition per row, as `Model.field` does."""

Span = tuple[float, float]
"""A closed interval of times."""

Time = TypeVar("Time", float, Tensor)


class State(NamedTuple):
    """A batch `x` at time `t`, and the clean batch that the latest velocity pointed to."""

    x: Tensor
    t: float
    estimate: Tensor


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Reshape `values` (B,) to broadcast over a batch `like` (B, ...)."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def interpolate(x0: Tensor, x1: Tensor, t: Tensor | float) -> Tensor:
    """x_t = (1 - t) x0 + t x1, for one time or one per row."""
    return torch.lerp(x0, x1, per_row(t, x1)) if isinstance(t, Tensor) else torch.lerp(x0, x1, t)


def shift_time(u: Time, shift: float) -> Time:
    """u / (u + shift (1 - u)), which keeps 0 and 1. A shift of 1 / `shift` undoes it."""
    return u / (u + shift * (1 - u))


def estimate(x: Tensor, t: float, v: Tensor) -> Tensor:
    """The denoiser that a velocity implies: D = x + (1 - t) v."""
    return x + (1 - t) * v
