"""Reading a requested image size, and choosing one when there is none."""

import re
from dataclasses import dataclass
from typing import get_args

from flowmatch.core.errors import UserError, unknown
from flowmatch.core.settings import Fit as Fit
from flowmatch.data.limits import MAX_SIDE
from flowmatch.data.summary import Shapes

Size = tuple[int, int]  # (H, W)

LARGEST_KEPT_SIDE = 256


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


def choose_size(shapes: Shapes, fallback_side: int) -> Size:
    """The size that all images share if it is small, or else a square that the median image can fill."""
    height, width = map(int, next(iter(shapes.sizes)).split("x"))
    if shapes.distinct_sizes == 1 and max(height, width) <= LARGEST_KEPT_SIDE:
        return height, width
    side = min(fallback_side, shapes.median_side)
    return side, side


@dataclass(frozen=True)
class Target:
    """What images are decoded to. Without a size or channels, an image keeps its own."""

    size: Size | None = None
    channels: int | None = None
    fit: Fit = "crop"
    background: str = "white"

    def __post_init__(self) -> None:
        if self.channels not in (None, 1, 3):
            raise UserError(f"Cannot decode to {self.channels!r} channels. Use 1 for grey or 3 for colour.")
        if self.fit not in get_args(Fit):
            raise unknown("fit", self.fit, get_args(Fit))
