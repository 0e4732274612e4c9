"""Ways to split an image into components that add up to it, and that viewers see in different conditions.

Reference: Factorized Diffusion (Geng, Park and Owens, 2024).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from torch import Tensor

from flowmatch.core.errors import UserError, option, unknown
from flowmatch.editing.filters import blur, grey, smear
from flowmatch.sampling.terms import LinearMap, unchanged

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Factorization:
    """What each viewer sees, from the one who sees least to the one who sees the whole image."""

    seen: tuple[LinearMap, ...]
    names: tuple[str, ...]
    distances: tuple[float, ...]
    """How many times smaller each sees it."""
    scales: tuple[float, ...]
    """The sigmas or the length that it was made with, in pixels."""

    @property
    def components(self) -> list[LinearMap]:
        """What each viewer sees that the one before does not. They add up to the identity."""
        return [self.seen[0], *(partial(_difference, more, less) for less, more in pairwise(self.seen))]


def by_frequency(shape: Shape, parts: int, sigmas: Sequence[float]) -> Factorization:
    side = min(shape[1:])
    if parts not in (2, 3):
        raise UserError(f"A hybrid by frequency takes two or three prompts, not {parts}.")
    usual = max(side / 32, 1.5 + side / 128)  # Below 64 pixels, side / 32 leaves the near prompt nothing.
    sigmas = sorted(sigmas) or [usual / 2, usual][3 - parts :]
    if len(sigmas) != parts - 1 or not all(0.1 <= sigma <= side for sigma in sigmas):
        raise UserError(
            f"{parts} bands need {parts - 1} of {option('sigma')}, each from 0.1 to {side} pixels."
        )
    finest = partial(blur, sigma=sigmas[0])
    if parts == 2:
        return Factorization((finest, unchanged), ("far", "near"), (12, 1), tuple(sigmas))
    return Factorization(
        (lambda x: blur(finest(x), sigmas[1]), finest, unchanged),
        ("far", "middle", "near"),
        (12, 4, 1),
        tuple(sigmas),
    )


def by_color(shape: Shape, parts: int, scales: Sequence[float]) -> Factorization:
    if shape[0] == 1:
        raise UserError("This model makes grey images, so they have no colour to split off.")
    if shape[0] != 3:
        raise UserError(
            f"A hybrid by colour needs red, green and blue, and this model has {shape[0]} channels."
        )
    if parts != 2 or scales:
        raise UserError(f"A hybrid by colour takes two prompts, and no {option('sigma')}.")
    return Factorization((grey, unchanged), ("in grey", "in colour"), (1, 1), ())


def by_motion(shape: Shape, parts: int, lengths: Sequence[float]) -> Factorization:
    side = min(shape[1:])
    if parts != 2 or len(lengths) > 1 or not all(2 <= length <= side for length in lengths):
        raise UserError(
            f"A hybrid by motion takes two prompts, and at most one {option('sigma')}, from 2 to {side}."
        )
    length = int(lengths[0] if lengths else max(7 * side / 64, 7)) | 1
    return Factorization((partial(smear, length=length), unchanged), ("moving", "still"), (1, 1), (length,))


FACTORIZATIONS: dict[str, Callable[[Shape, int, Sequence[float]], Factorization]] = {
    "frequency": by_frequency,
    "color": by_color,
    "motion": by_motion,
}
KEPT = {"low": ("frequency", 0), "high": ("frequency", 1), "gray": ("color", 0)}
"""The components that may be taken from a real image: their split, and their place in it."""


def factorize(name: str, shape: Shape, parts: int = 2, scales: Sequence[float] = ()) -> Factorization:
    if name not in FACTORIZATIONS:
        raise unknown("split", name, FACTORIZATIONS)
    return FACTORIZATIONS[name](shape, parts, scales)


def _difference(more: LinearMap, less: LinearMap, x: Tensor) -> Tensor:
    return more(x) - less(x)
