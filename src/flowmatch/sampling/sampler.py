"""From noise to data: a solver, a grid and the ends of a model's span."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

from pydantic import Field as Constraint
from pydantic import PositiveFloat, field_validator
from torch import Tensor

from flowmatch.core.errors import DivergedError
from flowmatch.core.fields import Field, Span, State
from flowmatch.core.settings import Settings
from flowmatch.sampling.fitted import Fitted, multistep
from flowmatch.sampling.grids import grid, logit_grid
from flowmatch.sampling.solvers import ADAPTIVE, SOLVERS, Solver, euler


class Sampler(Settings):
    """How to sample. A model carries its default."""

    fields_are_options = True

    solver: str = "ab2"
    steps: Annotated[int, Constraint(gt=0, le=100_000)] = 20
    shift: Annotated[PositiveFloat, Constraint(ge=1e-3, le=1e3)] = 1.0
    spacing: Literal["even", "logit"] = "even"
    guidance: float = 1.0
    guidance_interval: Span = (0.0, 1.0)

    @field_validator("solver")
    @classmethod
    def _known(cls, solver: str) -> str:
        if solver not in SOLVERS:
            raise ValueError(f"choose from {', '.join(SOLVERS)}")
        return solver

    @field_validator("guidance_interval")
    @classmethod
    def _ordered(cls, interval: Span) -> Span:
        if not 0 <= interval[0] <= interval[1] <= 1:
            raise ValueError("give a start and then an end, both from 0 to 1")
        return interval


def first_state(x0: Tensor, span: Span) -> tuple[Tensor, float]:
    """The state and time at which sampling from the noise `x0` begins."""
    # The deviation of x_t for data of unit variance; 1 when the span starts at 0.
    return x0 * math.hypot(span[0], 1 - span[0]), span[0]


def legs(sampler: Sampler, span: Span, start: float) -> list[tuple[Solver, list[float]]]:
    """The solvers and grids that lead from `start` to 1, and evaluate a field only within `span`.

    If the span ends early, the last step is an Euler step from within it, which lands on the denoiser's
    estimate and so leaves no noise behind.
    """
    solver, (begin, end) = SOLVERS[sampler.solver], span
    if sampler.spacing == "logit":
        times = logit_grid(sampler.steps - 1, span, sampler.shift, start)
        return [(solver, times), (euler, [times[-1], 1.0])]
    times = grid(sampler.steps, (begin, 1.0), sampler.shift, start)
    if end == 1:
        return [(solver, times)]
    times = times[:-1]
    # An adaptive solver's grid costs nothing, so it may as well go to the end of the span.
    if times[-1] > end or sampler.solver in ADAPTIVE:
        times = grid(max(sampler.steps - 1, 1), span, sampler.shift, start) if start < end else [start]
    return [(solver, times), (euler, [times[-1], 1.0])]


def integrate(
    field: Field,
    x: Tensor,
    sampler: Sampler,
    span: Span = (0.0, 1.0),
    start: float | None = None,
    fitted: Fitted | None = None,
) -> Iterator[State]:
    """Carry the noise `x` to t = 1 in `sampler.steps` steps; or the state `x` at `start`, in fewer."""
    route: list[tuple[Solver, list[float]]]
    if fitted:
        route = [(partial(multistep, weights=fitted.weights), list(fitted.times))]
    else:
        x, start = first_state(x, span) if start is None else (x, start)
        route = legs(sampler, span, start)
    step = 1

    def finite(values: Tensor, t: float) -> Tensor:
        if not values.isfinite().all():
            raise DivergedError(
                f"Sampling stopped being finite at step {step} of {sampler.steps} (t = {t:.3g}). "
                "Lower the guidance, or check the model's weights."
            )
        return values

    for solve, times in route:
        for state in solve(lambda x, t: finite(field(x, t), t), x, times):
            x = finite(state.x, state.t)
            yield state
            step += 1
