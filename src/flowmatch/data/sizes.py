"""Reading a requested image size, and choosing one when there is none."""

import math
import re
from dataclasses import dataclass
from typing import get_args

from flowmatch.core.errors import UserError, unknown
from flowmatch.core.settings import Fit as Fit
from flowmatch.data.limits import MAX_SIDE
from flowmatch.data.reading import RULES, Rules
from flowmatch.data.summary import Shapes

Size = tuple[int, int]  # (H, W)

_SMALL_SIDE = 64
_LARGEST_KEPT_UNDER_RULES_1 = 256


def parse_size(size: int | str | Size) -> Size:
    """(H, W) from 64, "64", "24x40" or (24, 40)."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\u00d7]\s*(\d{1,9})\s*)?", text):
        height, width = int(match[1]), int(match[2] or match[1])
        if 1 <= height <= MAX_SIDE and 1 <= width <= MAX_SIDE:
            return height, width
    raise UserError(
        f"Cannot use the size {size!r}. Give a side such as 64, or HEIGHTxWIDTH such as 24x40, "
        f"with sides from 1 to {MAX_SIDE}."
    )


def choose_size(shapes: Shapes, fallback_side: int, rules: Rules = RULES) -> Size:
    """A size with no more pixels than a square of `fallback_side`, unless the images share a small one.

    Images of one size keep its proportions. Others become a square that the median image can fill.
    """
    height, width = map(int, next(iter(shapes.sizes)).split("x"))
    if shapes.distinct_sizes > 1 or (rules == 1 and max(height, width) > _LARGEST_KEPT_UNDER_RULES_1):
        side = min(fallback_side, shapes.median_side)
        return side, side
    if rules == 1 or height * width <= max(fallback_side, _SMALL_SIDE) ** 2:
        return height, width
    scale = fallback_side / math.sqrt(height * width)
    return max(1, round(scale * height)), max(1, round(scale * width))


@dataclass(frozen=True)
class Target:
    """What images are decoded to. Where a field is None, each image decides for itself."""

    size: Size | None = None
    channels: int | None = None  # With 4, a picture keeps its alpha.
    fit: Fit = "crop"
    background: str | None = None
    deep: bool | None = None  # Whether the result is float32 in [-1, 1], and not uint8 levels.
    clipped: bool = True  # Whether deep values beyond black and white are.
    rules: Rules = RULES

    def __post_init__(self) -> None:
        if self.channels is not None and not (isinstance(self.channels, int) and self.channels > 0):
            raise UserError(f"Cannot decode to {self.channels!r} channels. Use 1 for grey or 3 for colour.")
        if self.fit not in get_args(Fit):
            raise unknown("fit", self.fit, get_args(Fit))
