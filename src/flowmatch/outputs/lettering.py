"""Text on pictures."""

from functools import cache
from pathlib import Path

from PIL import ImageDraw, ImageFont


def write(
    draw: ImageDraw.ImageDraw, text: str, centre: float, top: float, width: int, lines: int, size: int = 12
) -> None:
    """`text`, centred and wrapped within `width`, and cut short after `lines` lines."""
    font, wrapped = _font(size), [""]
    for word in text[:1000].replace("\n", " ").split(" "):
        joined = f"{wrapped[-1]} {word}".strip()
        if wrapped[-1] and font.getlength(joined) > width:
            wrapped.append(word)
        else:
            wrapped[-1] = joined
    wrapped[lines - 1 :] = [" ".join(wrapped[lines - 1 :])]
    for number, line in enumerate(wrapped):
        line = line[:200]
        while font.getlength(line) > width and len(line) > 2:
            line = line[:-2] + "…"
        draw.text((centre, top + number * line_height(size)), line, "black", font, anchor="ma")


def line_height(size: int = 12) -> int:
    return round(1.25 * size)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has more scripts than Pillow's own."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", size)
