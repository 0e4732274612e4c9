"""Batches of images as sheets, PNG files and animations."""

import io
import math
from collections.abc import Mapping, Sequence

import torch
from PIL import Image, PngImagePlugin
from torch import Tensor

from flowmatch.core.pixels import to_levels


def to_pillow(image: Tensor) -> Image.Image:
    """(C, H, W) in [-1, 1] as a grey or RGB picture."""
    return Image.fromarray(to_levels(image).permute(1, 2, 0).squeeze(-1).cpu().numpy())


def sheet(images: Tensor, columns: int, gap: int = 2) -> Tensor:
    """(B, C, H, W) tiled in rows on white, as one (C, H', W') image."""
    columns = min(columns, len(images))
    padded = torch.nn.functional.pad(images, (0, gap, 0, gap, 0, 0, 0, -len(images) % columns), value=1.0)
    _, channels, height, width = padded.shape
    tiles = padded.reshape(-1, columns, channels, height, width).permute(2, 0, 3, 1, 4)
    return tiles.reshape(channels, -1, columns * width)[:, :-gap, :-gap]


def columns_for(count: int, prompts: int) -> int:
    """A near-square number of columns that keeps each of the prompts taking turns in its own columns."""
    side = math.ceil(math.sqrt(count))
    return side if prompts > 2 * side + 4 else prompts * max(1, round(side / prompts))


def png(image: Tensor | Image.Image, text: Mapping[str, str] | None = None) -> bytes:
    """The PNG file of an image (C, H, W), with `text` as its metadata."""
    info = PngImagePlugin.PngInfo()
    for key, value in (text or {}).items():
        info.add_text(key, value)
    file = io.BytesIO()
    picture = to_pillow(image) if isinstance(image, Tensor) else image
    # Harder compression takes several times as long on a photo, for a file a tenth smaller.
    picture.save(file, "PNG", pnginfo=info, compress_level=1 if picture.width * picture.height > 2**17 else 6)
    return file.getvalue()


def gif(frames: Sequence[Tensor], seconds: float = 3.0, hold: float = 1.5) -> bytes:
    """A looping animation that takes `seconds`, then holds its last frame."""
    first, *rest = map(to_pillow, frames)
    durations = [max(20, round(1000 * seconds / len(frames)))] * len(rest) + [round(1000 * hold)]
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations if rest else 0, loop=0)
    return file.getvalue()
