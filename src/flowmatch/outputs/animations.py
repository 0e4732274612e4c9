"""An illusion as a looping GIF."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw
from torch import Tensor

from flowmatch.core.pictures import to_pillow
from flowmatch.outputs.lettering import line_height, write

_FRAMES, _FRAME_MILLISECONDS, _HOLD_MILLISECONDS = 25, 50, 1800
_TEXT_SIZE = 18


class Scene(NamedTuple):
    caption: str
    frame: Callable[[float], Tensor]
    """The picture at a progress from 0, where all scenes look alike, to 1."""
    still: bool = False


def tour(scenes: Sequence[Scene]) -> bytes:
    """Go to each scene, hold it with its caption, and come back."""
    shots: list[tuple[Image.Image, int]] = []
    for scene in scenes:
        steps = [] if scene.still else [_eased(step / _FRAMES) for step in range(1, _FRAMES)]
        way = [(_captioned(scene.frame(progress), ""), _FRAME_MILLISECONDS) for progress in steps]
        shots += [*way, (_captioned(scene.frame(1.0), scene.caption), _HOLD_MILLISECONDS), *way[::-1]]
    (first, *rest), durations = zip(*shots, strict=True)
    file = io.BytesIO()
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=list(durations), loop=0, optimize=False
    )
    return file.getvalue()


def _eased(time: float) -> float:
    return 4 * time**3 if time < 0.5 else 1 - 4 * (1 - time) ** 3


def _captioned(image: Tensor, caption: str) -> Image.Image:
    picture = to_pillow(image)
    canvas = Image.new(picture.mode, (picture.width, picture.height + 2 * line_height(_TEXT_SIZE)), "white")
    canvas.paste(picture)
    write(ImageDraw.Draw(canvas), caption, canvas.width / 2, picture.height - 8, canvas.width, 2, _TEXT_SIZE)
    return canvas if canvas.mode == "L" else canvas.quantize(method=Image.Quantize.FASTOCTREE)
