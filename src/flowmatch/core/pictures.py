"""Tensors as pictures: for Pillow, and as sheets, PNG files and animations."""

import io
import math
from collections.abc import Mapping, Sequence

import torch
from PIL import Image, PngImagePlugin
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.pixels import to_levels

MOST_SHOWN = 256


def are_images(x: Tensor) -> bool:
    return x.is_floating_point() and x.ndim in (3, 4) and x.shape[-3] in (1, 3) and x.numel() > 0


def to_pillow(images: Tensor) -> Image.Image:
    """An image (C, H, W) in [-1, 1] as a grey or RGB picture, or a batch (B, C, H, W) as one grid.

    It undoes `read_image`. For a picture of each image, use `map(to_pillow, images)`.
    """
    if not (isinstance(images, Tensor) and are_images(images)):
        given = (
            f"{images.dtype} {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
        )
        raise UserError(
            "A picture is made from a tensor of floats, (C, H, W) or (B, C, H, W) with 1 or 3 channels, "
            f"not from {given}."
        )
    image = images if images.ndim == 3 else sheet(images, columns_for(len(images), 1))
    return Image.fromarray(to_levels(image).permute(1, 2, 0).squeeze(-1).cpu().numpy())


def enlarged(picture: Image.Image, side: int, smooth: bool = False) -> Image.Image:
    """By the largest whole factor that fits within `side`."""
    zoom = max(side // max(picture.size), 1)
    resampling = Image.Resampling.LANCZOS if smooth else Image.Resampling.NEAREST
    return picture.resize((zoom * picture.width, zoom * picture.height), resampling)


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
