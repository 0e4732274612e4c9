import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stubs import Gaussian

from flowmatch.sampling.grids import grid
from flowmatch.sampling.sampler import Sampler, integrate
from flowmatch.sampling.solvers import SOLVERS

GAUSSIAN = Gaussian()
X0 = torch.linspace(-2, 2, 9, dtype=torch.float64)


@pytest.mark.parametrize("shift", [1, 3])
@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("heun", 2), ("ab2", 2)])
def test_error_falls_at_the_stated_order(solver, order, shift):
    def error(steps):
        *_, last = SOLVERS[solver](GAUSSIAN.field, X0, grid(steps, shift=shift))
        return (last.x - GAUSSIAN.transport(X0)).norm().item()

    assert math.log2(error(2048) / error(4096)) > order - 0.2


@pytest.mark.parametrize(("span", "tolerance"), [((0.0, 1.0), 1e-4), ((0.0, 0.99), 3e-4)])
@pytest.mark.parametrize("steps", [1, 7])
def test_dopri5_reaches_the_exact_end_whatever_the_grid(span, tolerance, steps):
    *_, last = integrate(GAUSSIAN.field, X0, Sampler(solver="dopri5", steps=steps), span)
    torch.testing.assert_close(last.x, GAUSSIAN.transport(X0), atol=tolerance, rtol=0)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_reversed_grid_inverts(solver):
    *_, last = SOLVERS[solver](GAUSSIAN.field, GAUSSIAN.transport(X0), grid(400)[::-1])
    assert last.t == 0
    torch.testing.assert_close(last.x, X0, atol=0.02, rtol=0)


def test_a_shift_is_applied_once():
    times = []
    list(integrate(lambda x, t: times.append(t) or x, X0, Sampler(solver="euler", steps=4, shift=3)))
    assert times == pytest.approx([0, 0.1, 0.25, 0.5])


@given(
    solver=st.sampled_from(list(SOLVERS)),
    steps=st.integers(1, 130),
    shift=st.floats(0.2, 8),
    span=st.sampled_from([(0.0, 1.0), (0.01, 1.0), (0.0, 0.99), (0.01, 0.99)]),
)
def test_sampling_stays_in_the_span_and_ends_exactly_at_1(solver, steps, shift, span):
    times = []

    def field(x, t):
        times.append(t)
        return GAUSSIAN.field(x, t)

    states = list(integrate(field, X0, Sampler(solver=solver, steps=steps, shift=shift), span))

    assert states[-1].t == 1
    assert min(times) == span[0]
    assert max(times) <= span[1]
    if solver in ("euler", "ab2"):
        assert len(times) == len(states) == steps
