"""Which stored values are black and white, and how many bits it takes to keep them."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from flowmatch.core.errors import UserError
from flowmatch.core.settings import Settings
from flowmatch.core.spelling import option

ValueRange = tuple[float, float]
NumberType = Literal["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float32"]

EIGHT_BITS = (0.0, 255.0)
_DEPTHS = (8, 10, 12, 14, 16)
_ROUNDING = 1e-3  # Of one 8-bit level. Dividing float32 by 255 strays far less.


class PixelFormat(Settings):
    """How a set's images were stored. A model keeps it, to read new images and write its results alike."""

    dtype: NumberType = "uint8"
    black: float = 0
    white: float = 255
    deep: bool = False
    """Whether results are written as `dtype` from `black` to `white`. Otherwise they are 8-bit pictures."""
    alpha: bool = False
    """Whether the images have four channels, of which the last is opacity."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.black >= self.white:
            raise ValueError("White must be above black")
        return self

    def covers(self, dtype: np.dtype) -> bool:
        """Whether its range is meant for such numbers. Bytes, wider integers and floats differ."""
        return dtype.kind != "b" and _family(dtype) == _family(np.dtype(self.dtype))


def _family(dtype: np.dtype) -> tuple[bool, bool]:
    return dtype == np.uint8, dtype.kind == "f"


@dataclass(frozen=True)
class Ranges:
    """What decides black and white: the user's word, else a model's record, else the numbers' type."""

    stated: ValueRange | None = None
    known: PixelFormat | None = None
    sixteen_bit_white: float | None = None  # That of a whole set. Without it, each image has its own.

    def given(self, dtype: np.dtype) -> ValueRange | None:
        if self.stated is None and self.known and self.known.covers(dtype):
            return self.known.black, self.known.white
        return self.stated

    def of(self, values: np.ndarray, name: str) -> ValueRange:
        """The range of `values`, once they are known to fit it."""
        given = self.given(values.dtype)
        if values.dtype == np.uint8 and given in (None, EIGHT_BITS):
            return EIGHT_BITS
        least, most = float(values.min()), float(values.max())
        if not math.isfinite(most - least):
            raise UserError(f"{name} holds NaN or infinite values. Replace them with numbers.")
        seen = f"{name} holds {values.dtype.name} values, seen from {least:g} to {most:g}"
        if given is None:
            if values.dtype.name == "uint16":
                return 0, self.sixteen_bit_white or white_above(most)
            if values.dtype.kind == "b":
                return 0, 1
            raise UserError(
                f"{seen}. Say which are black and white, as in {option('value_range', (0, 1))}, "
                f"{option('value_range', (-1, 1))} or {option('value_range', (0, 255))}."
            )
        low, high = given
        # Resampled or generated images overshoot a little; more than this means that the range is wrong.
        slack = (high - low) / 2
        if least < low - slack or most > high + slack:
            remedy = ". Correct" if self.stated else ", the range of the model's images. Give another with"
            raise UserError(f"{seen}, far outside {low:g} to {high:g}{remedy} {option('value_range')}.")
        return given


@dataclass(frozen=True)
class Traits:
    """What decoding finds out about some images' values. The traits of two groups add up."""

    channels: int = 1  # Without alpha.
    cutouts: int = 0
    dtype: np.dtype | None = None  # None for 8-bit pictures, to which no range applies.
    peak: float = 0  # Of unsigned 16-bit values.
    deep: bool = False  # Whether 8 bits would lose something.
    transparent: bool = False  # Whether any pixel is.

    def __add__(self, other: "Traits") -> "Traits":
        dtypes = [dtype for dtype in (self.dtype, other.dtype) if dtype is not None]
        return Traits(
            max(self.channels, other.channels),
            self.cutouts + other.cutouts,
            np.result_type(*dtypes) if dtypes else None,
            max(self.peak, other.peak),
            self.deep or other.deep,
            self.transparent or other.transparent,
        )

    def pixel_format(self, ranges: Ranges, alpha: bool) -> PixelFormat:
        if self.dtype is None or self.dtype.kind == "b":
            return PixelFormat(alpha=alpha)
        black, white = ranges.given(self.dtype) or (0, white_above(self.peak))
        dtype = "float32" if self.dtype.kind == "f" else self.dtype.name
        return PixelFormat.checked(
            {"dtype": dtype, "black": black, "white": white, "deep": self.deep, "alpha": alpha}
        )


def check_range(value_range: ValueRange | None) -> ValueRange | None:
    """`value_range` as two floats, once it is known to be finite and rising."""
    if value_range is None:
        return None
    low, high = map(float, value_range)
    if not 0 < high - low < math.inf:
        raise UserError(
            f"{option('value_range')} from {low:g} to {high:g} is not a range. "
            "Give the value of black, then of white."
        )
    return low, high


def white_above(peak: float) -> float:
    """Cameras store 10, 12 or 14 bits in 16. This is white at the smallest usual depth that holds `peak`."""
    return next(2.0**bits - 1 for bits in _DEPTHS if peak < 2**bits)


def quantize(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Map `value_range` to uint8 levels, and clip what lies outside it."""
    if values.dtype == np.uint8 and value_range == EIGHT_BITS:
        return values
    return _as_levels(values, value_range).round().astype(np.uint8)


def are_deep(images: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """For each of (B, H, W, C), whether it needs more than 8 bits. Many floats are only rescaled levels."""
    if images.dtype.kind == "f":
        levels = _as_levels(images, value_range)
        return np.abs(levels - levels.round()).max((1, 2, 3)) > _ROUNDING
    low, high = value_range
    return np.full(len(images), images.dtype.name == "uint16" or (images.itemsize > 1 and high - low > 255))


def _as_levels(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    low, high = value_range
    return ((values.astype(np.float64) - low) * (255 / (high - low))).clip(0, 255)


def require_applied(value_range: ValueRange | None, *formats: PixelFormat) -> None:
    """Refuse a range that none of the images read in these `formats` had any use for."""
    if value_range is not None and all(
        check_range(value_range) != (each.black, each.white) for each in formats
    ):
        raise UserError(
            f"{option('value_range')} has no effect on ordinary 8-bit pictures or on generated data. "
            f"Leave it out."
        )
