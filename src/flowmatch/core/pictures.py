"""Tensors as pictures: for Pillow, and as sheets, PNG files and animations."""

import colorsys
import io
import math
from collections.abc import Mapping, Sequence

import torch
from PIL import Image, PngImagePlugin
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.pixels import to_levels

MOST_SHOWN = 256

_BEHIND = 0.2  # The grey behind transparency.


def are_images(x: Tensor) -> bool:
    """Whether it is (C, H, W) or (B, C, H, W). Many channels of a tiny width are channels-last instead."""
    shaped = x.ndim in (3, 4) and x.numel() > 0 and (x.shape[-3] <= 4 or x.shape[-1] > 4)
    return shaped and x.is_floating_point()


def visible(images: Tensor, alpha: bool = True) -> Tensor:
    """(..., C, H, W) with any number of channels, as opaque grey or colour to look at.

    With `alpha`, the last of four channels is opacity, over a grey on which both black and white show.
    Otherwise each channel has a hue of its own, as in microscopy: two are magenta and green.
    """
    channels = images.shape[-3]
    if channels in (1, 3):
        return images
    images = images.clamp(-1, 1)
    if alpha and channels == 4:
        opacity = (images[..., 3:, :, :] + 1) / 2
        return opacity * images[..., :3, :, :] + (1 - opacity) * _BEHIND
    hues = images.new_tensor([colorsys.hsv_to_rgb((5 / 6 + k / channels) % 1, 1, 1) for k in range(channels)])
    return torch.einsum("...chw,cr->...rhw", images, hues / hues.sum(0))


def to_pillow(images: Tensor, alpha: bool = True) -> Image.Image:
    """An image (C, H, W) in [-1, 1] as a grey, RGB or RGBA picture, or a batch (B, C, H, W) as one grid.

    It undoes `read_image`. For a picture of each image, use `map(to_pillow, images)`. Other numbers of
    channels, and four without `alpha`, are each given a hue.
    """
    if not (isinstance(images, Tensor) and are_images(images)):
        given = (
            f"{images.dtype} {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
        )
        raise UserError(
            f"A picture is made from a tensor of floats, (C, H, W) or (B, C, H, W), not from {given}."
        )
    image = images if images.ndim == 3 else sheet(images, columns_for(len(images), 1))
    image = image if alpha and len(image) == 4 else visible(image, alpha)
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


def png(image: Tensor | Image.Image, text: Mapping[str, str] | None = None, alpha: bool = True) -> bytes:
    """The 8-bit PNG file of an image (C, H, W), with `text` as its metadata."""
    info, file = png_text(text or {}), io.BytesIO()
    picture = to_pillow(image, alpha) if isinstance(image, Tensor) else image
    # Harder compression takes several times as long on a photo, for a file a tenth smaller.
    picture.save(file, "PNG", pnginfo=info, compress_level=1 if picture.width * picture.height > 2**17 else 6)
    return file.getvalue()


def png_text(text: Mapping[str, str]) -> PngImagePlugin.PngInfo:
    info = PngImagePlugin.PngInfo()
    for key, value in text.items():
        info.add_text(key, value)
    return info


def gif(frames: Sequence[Tensor], seconds: float = 3.0, hold: float = 1.5, alpha: bool = True) -> bytes:
    """A looping animation that takes `seconds`, then holds its last frame."""
    first, *rest = (to_pillow(visible(frame, alpha)) for frame in frames)
    durations = [max(20, round(1000 * seconds / len(frames)))] * len(rest) + [round(1000 * hold)]
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations if rest else 0, loop=0)
    return file.getvalue()
