"""Time grids."""

import math

from flowmatch.core.fields import Span, shift_time


def grid(steps: int, span: Span = (0.0, 1.0), shift: float = 1.0, start: float | None = None) -> list[float]:
    """`steps + 1` times across `span`, at the fractions u / (u + shift (1 - u)) for evenly spaced u.

    A shift of 1 is uniform; above 1, steps are shorter near the beginning, where the noise is. From a later
    `start`, u rises in the same steps and the last is cut short, so no start is rounded to a grid.
    """
    begin, end = span
    start = begin if start is None else start
    if start == end:
        return [end]
    done = steps * shift_time((start - begin) / (end - begin), 1 / shift)
    later = (shift_time((done + i) / steps, shift) for i in range(1, math.ceil(steps - done - 1e-6)))
    return [start, *(begin + (end - begin) * fraction for fraction in later), end]


def logit_grid(steps: int, span: Span, shift: float, start: float) -> list[float]:
    """As `grid`, but even in logit(t) and within 0.005 to 0.98, so that steps are shortest at both ends."""
    low, high = max(span[0], 0.005), min(span[1], 0.98)
    if start >= high or not steps:
        return [start]
    begin, end, first = (math.log(t / (1 - t)) for t in (low, high, max(start, low)))
    return [start, *(1 / (1 + math.exp(-each)) for each in grid(steps, (begin, end), shift, first)[1:])]
