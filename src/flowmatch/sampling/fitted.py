"""A multistep solver whose times and coefficients were fitted to one model.

Reference: Bespoke Non-Stationary Solvers for Fast Sampling (Shaul et al., 2024).
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

import torch
from pydantic import Field as Constraint
from pydantic import model_validator
from torch import Tensor

from flowmatch.core.fields import Field, State, estimate
from flowmatch.core.settings import Settings

MAX_STEPS = 50


class Fitted(Settings):
    """Step i evaluates the field at `times[i]`, on the sum of x0, v_0, ..., v_(i-1) under `weights[i]`.

    One more row of weights gives the sample.
    """

    guidance: float
    times: Annotated[
        tuple[Annotated[float, Constraint(ge=0, lt=1)], ...], Constraint(min_length=1, max_length=MAX_STEPS)
    ]
    weights: tuple[tuple[float, ...], ...]

    @model_validator(mode="after")
    def _triangular(self) -> Self:
        if [len(row) for row in self.weights] != list(range(1, len(self.times) + 2)):
            raise ValueError("row i of the weights must have i + 1 of them")
        return self


def multistep(field: Field, x0: Tensor, times: Sequence[Any], weights: Sequence[Any]) -> Iterator[State]:
    """As `Fitted` describes. While they are being fitted, times and weights are tensors."""
    basis, x = [x0], weights[0][0] * x0
    for t, s, row in zip(times, [*times[1:], 1.0], weights[1:], strict=True):
        basis.append(field(x, t))
        denoised = estimate(x, t, basis[-1])
        x = torch.stack(basis, -1) @ torch.as_tensor(row).to(x0)
        yield State(x, s, denoised)
