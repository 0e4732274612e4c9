"""Changing a real image (C, H, W): by noising it, by inverting it, or by holding a part of it fixed."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from flowmatch.core.fields import Condition, Field, State, estimate, interpolate, shift_time
from flowmatch.core.randomness import stream
from flowmatch.sampling.engine import Engine, Technique
from flowmatch.sampling.sampler import first_state, legs
from flowmatch.sampling.solvers import ab2
from flowmatch.sampling.terms import Conditions, LinearMap, Term

COURSE_STARTS = (0.02, 0.04, 0.06, 0.1, 0.14, 0.25, 0.5)
_DRAFT_TIMES_AT_512 = (0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.15, 0.18, 0.21, 0.25)
_REDRAW_TIME_AT_512 = 0.08


def comparable_time(t: float, side: int) -> float:
    """The time at which an image of this side is about as recognisable as one of 512 pixels is at `t`."""
    return round(shift_time(t, (side / 512) ** 0.5), 2)


def renoising(image: Tensor, start: float, kept: LinearMap | None = None) -> Technique:
    """Mix `image` with noise at the time `start`, and integrate from there; 0 ignores it and 1 returns it.

    The part `kept`, such as what lies outside a mask, goes straight to that of `image`.
    Reference: SDEdit (Meng et al., 2022).
    """

    def technique(engine: Engine, prompts: Conditions, x0: Tensor) -> Iterator[State]:
        x1 = image.to(x0).expand_as(x0)
        if start == 1:
            return iter([State(x1, 1.0, x1)])
        x, t = (interpolate(x0, x1, start), start) if start > engine.span[0] else first_state(x0, engine.span)
        field = engine.guided([Term(prompts)])
        return engine.integrate(holding(field, kept, x1, x0), x, t)

    return technique


def inpainting(image: Tensor, kept: LinearMap) -> Technique:
    """Make up all but the part `kept`, so that it continues that part.

    From pure noise, the flow settles on a layout before it can make out what is kept, and leaves a seam.
    So a draft comes first, from steps that forget their noise. It is coherent but smooth, and is then edited.
    """

    def technique(engine: Engine, prompts: Conditions, x0: Tensor) -> Iterator[State]:
        x1, field = image.to(x0).expand_as(x0), engine.guided([Term(prompts)])
        draft, side = kept(x1), min(x0.shape[2:])
        times = [comparable_time(t, side) for t in _DRAFT_TIMES_AT_512]
        for number, t in enumerate(times, 1):
            # Shuffling gives other noise that still depends on this row alone.
            order = torch.from_numpy(stream(0, "draft", number).permutation(x0[0].numel())).to(x0.device)
            x = interpolate(x0.flatten(1)[:, order].view_as(x0), draft, t)
            denoised = estimate(x, t, field(x, t))
            draft = denoised + kept(x1 - denoised)
        start = comparable_time(_REDRAW_TIME_AT_512, side)
        return engine.integrate(holding(field, kept, x1, x0), interpolate(x0, draft, start), start)

    return technique


def inverting(image: Tensor, start: float, source: Condition, kept: LinearMap | None = None) -> Technique:
    """Follow the flow of `source` back from `image` to `start`, then forward under the new prompts.

    A solver does not retrace its own steps, least of all under guidance. So the way back, z(t), is kept,
    and only the departure from it is integrated: d' = v(z + d, prompt) - v(z, source). For the same
    prompt d stays 0, and the image returns exactly. Reference: PnP Inversion (Ju et al., 2024).
    """

    def technique(engine: Engine, prompts: Conditions, x0: Tensor) -> Iterator[State]:
        x1 = image.to(x0).expand_as(x0)
        if start == 1:
            yield State(x1, 1.0, x1)
            return
        begin = max(start, engine.span[0])
        times = sorted({*chain.from_iterable(times for _, times in legs(engine.sampler, engine.span, begin))})
        # The last step back is real noise: without any, a flat background would invert to no noise at all.
        noisy = interpolate(x0, x1, times[-2])
        back = ab2(engine.unguided([Term(source)]), noisy, times[-2::-1])
        path = [x1, noisy, *(state.x for state in back)][::-1]

        def z(t: float) -> Tensor:
            step = min(bisect_right(times, t), len(times) - 1)
            return torch.lerp(
                path[step - 1], path[step], (t - times[step - 1]) / (times[step] - times[step - 1])
            )

        new, old = engine.guided([Term(prompts)]), engine.guided([Term(source)])
        still = torch.zeros_like(x0)
        departure = holding(lambda d, t: new(z(t) + d, t) - old(z(t), t), kept, still, still)
        for d, t, ahead in engine.integrate(departure, still, begin):
            yield State(z(t) + d, t, x1 + ahead)

    return technique


def holding(field: Field, kept: LinearMap | None, x1: Tensor, x0: Tensor) -> Field:
    """`field`, with its part `kept` replaced by that of the straight way to `x1`.

    Under a mask that is the constant x1 - x0. Under a blur the parts overlap, and a constant would leave
    noise behind, so the way is taken from wherever x is.
    """
    if kept is None:
        return field

    def held(x: Tensor, t: float) -> Tensor:
        v = field(x, t)
        return v + kept(((x1 - x) / (1 - t) if t < 1 - 1e-5 else x1 - x0) - v)

    return held
