"""Rows of captioned pictures, which a PNG file or a page can show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image, ImageDraw
from torch import Tensor

from flowmatch.core.pictures import to_pillow, visible
from flowmatch.outputs.lettering import line_height, write

_SMALLEST_TILE, _LARGEST_TILE = 96, 256
_GAP, _MARGIN = 6, 110


class Tile(NamedTuple):
    image: Tensor
    caption: str = ""
    actual_size: bool = False
    """Whether it is never enlarged, because its smallness is the point."""


class Row(NamedTuple):
    name: str
    tiles: Sequence[Tile]


@dataclass(frozen=True)
class Sheet:
    rows: Sequence[Row]

    def picture(self, alpha: bool = True) -> Image.Image:
        """Every tile at the size of the largest, brought to between about 100 and 256 pixels."""
        height, width = max((tile.image.shape[1:] for row in self.rows for tile in row.tiles), key=max)
        side = max(height, width)
        zoom = _LARGEST_TILE / side if side > _LARGEST_TILE else -(-_SMALLEST_TILE // side)
        height, width = max(1, round(zoom * height)), max(1, round(zoom * width))
        margin = _MARGIN if any(row.name for row in self.rows) else _GAP
        columns = max(len(row.tiles) for row in self.rows)
        heights = [
            max(tile.image.shape[1] if tile.actual_size else height for tile in row.tiles)
            for row in self.rows
        ]
        below = [_GAP + 2 * line_height() * any(tile.caption for tile in row.tiles) for row in self.rows]
        canvas = Image.new("RGB", (margin + columns * (width + _GAP), _GAP + sum(heights + below)), "white")
        draw, top = ImageDraw.Draw(canvas), _GAP
        for row, height, gap in zip(self.rows, heights, below, strict=True):
            write(draw, row.name, margin / 2, top + max(height / 2 - 20, -4), margin - _GAP, lines=4)
            for column, tile in enumerate(row.tiles):
                picture, left = to_pillow(visible(tile.image, alpha)), margin + column * (width + _GAP)
                if not tile.actual_size:
                    resampling = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS
                    picture = picture.resize((width, height), resampling)
                canvas.paste(picture, (left + (width - picture.width) // 2, top))
                write(draw, tile.caption, left + width / 2, top + height + 1, width, lines=2)
            top += height + gap
        return canvas
