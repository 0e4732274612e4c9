"""One image, from any form in which a user may hold it."""

from dataclasses import replace

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.files import PathLike, is_named, user_path
from flowmatch.core.notebook import showing
from flowmatch.core.pixels import from_levels
from flowmatch.data.conforming import Numbers, channel_mismatch
from flowmatch.data.decoding import UnreadableError, conform, decode, from_pillow
from flowmatch.data.layouts import channels_last, is_image_set
from flowmatch.data.levels import PixelFormat, Ranges, Traits, ValueRange, check_range
from flowmatch.data.limits import MAX_IMAGE_BYTES
from flowmatch.data.sizes import Fit, Size, Target, parse_size

Picture = PathLike | Image.Image | np.ndarray | Tensor
"""A file, a Pillow image, an array (H, W) or (H, W, C) of levels, or a tensor (C, H, W) in [-1, 1]."""


def read_image(
    source: Picture,
    size: int | str | Size | None = None,
    channels: int | None = None,
    fit: Fit = "crop",
    value_range: ValueRange | None = None,
    background: str | None = None,
    pixel_format: PixelFormat | None = None,
) -> Tensor:
    """A file, Pillow image, array or tensor as (C, H, W) float32 in [-1, 1], decoded as training images are.

    Args:
        size: A side, or (H, W). By default the image keeps its own.
        channels: 1 for grey, 3 for colour, or 4 to keep transparency. By default its own, without alpha.
        fit: "crop" takes the centre; "pad" keeps the whole picture.
        value_range: The values of black and white. By default 0 and 255 for uint8, the depth that the
            values fill for uint16, and -1 and 1 for a tensor of floats. An array of floats needs it.
        background: The colour behind transparency and padding. By default white, or black behind shapes
            that are nearly white.
        pixel_format: That of a model's own images, to read this one alike.
    """
    alpha = pixel_format is None or pixel_format.alpha
    if channels is None and pixel_format and pixel_format.alpha:
        channels = 4
    target = Target(None if size is None else parse_size(size), channels, fit, background)
    ranges = Ranges(check_range(value_range), pixel_format)
    if (image := _in_own_range(source, ranges)) is not None:
        if channels in (None, len(image)) and target.size in (None, image.shape[1:]):
            return showing(image, alpha)  # Neither rounded nor clipped, since it may be a noisy image.
        source, ranges = image.clamp(-1, 1), Ranges((-1, 1))
    pixels, traits = pixels_of(source, target, ranges)
    if channels == 4 != traits.channels and not (alpha or traits.cutouts):
        raise channel_mismatch("The image", traits.channels, 4)
    return showing(_as_tensor(pixels), alpha)


def read_original(
    source: Picture, value_range: ValueRange | None = None, pixel_format: PixelFormat | None = None
) -> tuple[Tensor, PixelFormat]:
    """An image (C, H, W) with nothing taken from it, and the format in which `encode_image` restores it.

    It has its own size and depth, and values beyond black and white lie beyond -1 and 1. A picture with
    any transparency is RGBA. `value_range` and `pixel_format` are as for `read_image`.
    """
    ranges = Ranges(check_range(value_range), pixel_format)
    if (image := _in_own_range(source, ranges)) is not None:
        known = pixel_format or PixelFormat(alpha=True)
        return image, known.updated({"alpha": known.alpha and len(image) == 4})
    pixels, traits = whole_pixels_of(source, ranges)
    return _as_tensor(pixels), traits.pixel_format(ranges, len(pixels) > traits.channels)


def whole_pixels_of(source: Picture, ranges: Ranges) -> tuple[np.ndarray, Traits]:
    """(C, H, W), unclipped, and RGBA if any of it is transparent."""
    target = Target(clipped=False)
    pixels, traits = pixels_of(source, target, ranges)
    return pixels_of(source, replace(target, channels=4), ranges) if traits.transparent else (pixels, traits)


def pixels_of(source: Picture, target: Target, ranges: Ranges) -> tuple[np.ndarray, Traits]:
    """(C, H, W), as uint8 levels or as float32 in [-1, 1]."""
    if isinstance(source, np.ndarray | Tensor):
        values = as_array(source)
        if ranges.given(values.dtype) is None and values.dtype.kind not in "bu":
            raise UserError(
                f"An image of {values.dtype} does not say which values are black and white. "
                "Give uint8, or convert it with fm.read_image(image, value_range=(BLACK, WHITE))."
            )
        return conform(Numbers.of(values[None]), target, ranges, "The image")
    if not (isinstance(source, Image.Image) or is_named(source)):
        raise UserError(
            f"An image is a path, a Pillow image, an array or a tensor, not {type(source).__name__}."
        )
    name = getattr(source, "filename", "") or "the image" if isinstance(source, Image.Image) else str(source)
    try:
        if isinstance(source, Image.Image):  # It may not have been decoded yet.
            orientation = source.getexif().get(ExifTags.Base.Orientation)
            return conform(from_pillow(source), target, ranges, name, orientation)
        if (path := user_path(source)).stat().st_size > MAX_IMAGE_BYTES:
            raise UnreadableError(f"larger than the limit of {MAX_IMAGE_BYTES // 2**30} GiB")
        decoded = decode(path.read_bytes(), target, ranges, name)
    except (OSError, UnreadableError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read {name}: {reason}. Give the path of an image, such as a JPEG."
        ) from error
    return decoded.pixels, decoded.traits


def _in_own_range(source: Picture, ranges: Ranges) -> Tensor | None:
    """A tensor of floats as (C, H, W), which lies in [-1, 1] unless a range is stated."""
    if not (isinstance(source, Tensor) and source.is_floating_point() and ranges.stated is None):
        return None
    image = torch.from_numpy(as_array(source)).movedim(-1, 0).contiguous()
    if not image.isfinite().all() or (image.min() >= 0 and image.max() > 2):
        raise UserError(
            f"An image tensor lies in [-1, 1], and this one runs from {image.min():g} to "
            f"{image.max():g}. Convert it with fm.read_image(image, value_range=(BLACK, WHITE))."
        )
    return image


def _as_tensor(pixels: np.ndarray) -> Tensor:
    image = torch.from_numpy(pixels.copy())
    return from_levels(image) if image.dtype == torch.uint8 else image


def as_array(image: np.ndarray | Tensor) -> np.ndarray:
    """(H, W, C), from an image alone or in a batch of one."""
    batch = image if image.ndim == 4 and len(image) == 1 else image[None]
    if not (is_image_set(tuple(batch.shape)) or (batch.ndim == 3 and 0 not in batch.shape)):
        raise UserError(f"An image is shaped (H, W), (C, H, W) or (H, W, C), not {tuple(image.shape)}.")
    return as_arrays(batch)[0]


def as_arrays(images: np.ndarray | Tensor) -> np.ndarray:
    """(B, H, W, C). Where either axis could be the channels, a tensor has them first and an array last."""
    if isinstance(images, Tensor):
        return channels_last(
            (images.float() if images.is_floating_point() else images).numpy(force=True), True
        )
    if images.dtype.kind not in "buif":
        raise UserError(f"An image is made of numbers, not of {images.dtype}.")
    return channels_last(images)
