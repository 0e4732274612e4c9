"""Solvers for dx/dt = v(x, t). Each takes any field and a rising or falling grid, and yields each step."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from flowmatch.core.errors import DivergedError
from flowmatch.core.fields import Field, State, estimate

Solver = Callable[[Field, Tensor, Sequence[float]], Iterator[State]]


def euler(field: Field, x: Tensor, times: Sequence[float]) -> Iterator[State]:
    """First order, one evaluation per step."""
    for t, s in pairwise(times):
        v = field(x, t)
        x = x + (s - t) * v
        yield State(x, s, estimate(x, s, v))


def midpoint(field: Field, x: Tensor, times: Sequence[float]) -> Iterator[State]:
    """Second order, two evaluations per step: use the velocity found half an Euler step ahead."""
    for t, s in pairwise(times):
        v = field(x + (s - t) / 2 * field(x, t), (t + s) / 2)
        x = x + (s - t) * v
        yield State(x, s, estimate(x, s, v))


def heun(field: Field, x: Tensor, times: Sequence[float]) -> Iterator[State]:
    """Second order, two evaluations per step: average the velocities at both ends of an Euler step."""
    for t, s in pairwise(times):
        v = field(x, t)
        ahead = field(x + (s - t) * v, s)
        x = x + (s - t) / 2 * (v + ahead)
        yield State(x, s, estimate(x, s, ahead))


def ab2(field: Field, x: Tensor, times: Sequence[float]) -> Iterator[State]:
    """Adams-Bashforth: second order at one evaluation per step, by extrapolating the last two velocities."""
    previous: tuple[float, Tensor] | None = None
    for t, s in pairwise(times):
        v = slope = field(x, t)
        if previous is not None:
            before, v_before = previous
            slope = v + (s - t) / (2 * (t - before)) * (v - v_before)
        previous = t, v
        x = x + (s - t) * slope
        yield State(x, s, estimate(x, s, v))


def dpm2(field: Field, x: Tensor, times: Sequence[float]) -> Iterator[State]:
    """As `ab2`, but it extrapolates the denoiser in logit(t), and so suits steps that grow by large factors.

    Reference: DPM-Solver++ (Lu et al., 2022), its 2M.
    """
    previous: tuple[Tensor, Tensor] | None = None
    for t, s in pairwise(times):
        v = field(x, t)
        denoised, (here, there) = estimate(x, t, v), (torch.as_tensor(each).logit() for each in (t, s))
        if previous is not None and there.isfinite() and here.isfinite():
            v = v + (there - here) / (2 * (here - previous[0])) * (denoised - previous[1]) / (1 - t)
        previous = here, denoised
        x = x + (s - t) * v
        yield State(x, s, estimate(x, s, v))


def dopri5(field: Field, x: Tensor, times: Sequence[float], tolerance: float = 1e-5) -> Iterator[State]:
    """Dormand-Prince 5(4) with adaptive steps; `times` only says where to report.

    The whole batch shares its steps, so a result depends on its batch, at the order of the tolerance.
    The estimates come from the slope between reports, which costs no evaluation.
    """
    from torchdiffeq import odeint

    if len(times) < 2:
        return
    low, high = min(times), max(times)
    dtype = torch.float32 if x.device.type == "mps" else torch.float64
    grid = torch.tensor(times, dtype=dtype, device=x.device)
    try:
        path = odeint(
            # The first trial step may look past the end, where the field need not be defined.
            lambda t, x: field(x, min(max(float(t), low), high)),
            x,
            grid,
            rtol=tolerance,
            atol=tolerance,
            method="dopri5",
            options={"step_t": grid[-1:], "dtype": dtype, "max_num_steps": 10_000},
        )
    except AssertionError as error:  # How torchdiffeq says that its step size collapsed.
        raise DivergedError(f"dopri5 gave up: {error}. Try a fixed-step solver.") from error
    for (t, s), (x, after) in zip(pairwise(times), pairwise(path), strict=True):
        yield State(after, s, estimate(after, s, (after - x) / (s - t)))


SOLVERS: dict[str, Solver] = {
    "euler": euler,
    "midpoint": midpoint,
    "heun": heun,
    "ab2": ab2,
    "dpm2": dpm2,
    "dopri5": dopri5,
}
ADAPTIVE = frozenset({"dopri5"})
