"""One image, from any form in which a user may hold it."""

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.files import PathLike, is_named, user_path
from flowmatch.core.notebook import showing
from flowmatch.core.pixels import from_levels, to_levels
from flowmatch.data.decoding import UnreadableError, conform, conform_levels, decode, in_eight_bits
from flowmatch.data.layouts import channels_last, is_image_set
from flowmatch.data.levels import ValueRange, check_range, quantize
from flowmatch.data.sizes import Fit, Size, Target, parse_size

Picture = PathLike | Image.Image | np.ndarray | Tensor
"""A file, a Pillow image, an array (H, W) or (H, W, C) of levels, or a tensor (C, H, W) in [-1, 1]."""


def read_image(
    source: Picture,
    size: int | str | Size | None = None,
    channels: int | None = None,
    fit: Fit = "crop",
    value_range: ValueRange | None = None,
    background: str = "white",
) -> Tensor:
    """A file, Pillow image, array or tensor as (C, H, W) float32 in [-1, 1], decoded as training images are.

    Args:
        size: A side, or (H, W). By default the image keeps its own, as it does its `channels` (1 or 3).
        fit: "crop" takes the centre; "pad" keeps the whole picture.
        value_range: The values of black and white. By default 0 and 255 for uint8, and -1 and 1 for a
            tensor of floats. An array of floats needs it.
        background: The colour behind transparency and padding.
    """
    target = Target(None if size is None else parse_size(size), channels, fit, background)
    value_range = check_range(value_range)
    if isinstance(source, Tensor) and source.is_floating_point() and value_range is None:
        image = torch.from_numpy(as_array(source)).movedim(-1, 0).contiguous()
        if not image.isfinite().all() or (image.min() >= 0 and image.max() > 2):
            raise UserError(
                f"An image tensor lies in [-1, 1], and this one runs from {image.min():g} to "
                f"{image.max():g}. Convert it with fm.read_image(image, value_range=(BLACK, WHITE))."
            )
        if len(image) in ([channels] if channels else [1, 3]) and target.size in (None, image.shape[1:]):
            return showing(image)  # Neither rounded nor clipped, since it may be a noisy image.
        source = to_levels(image)
    return showing(from_levels(torch.from_numpy(levels_of(source, target, value_range).copy())))


def levels_of(source: Picture, target: Target, value_range: ValueRange | None) -> np.ndarray:
    """(C, H, W) uint8."""
    if isinstance(source, np.ndarray | Tensor):
        values = as_array(source)
        if value_range is None and values.dtype.kind not in "bu":
            raise UserError(
                f"An image of {values.dtype} does not say which values are black and white. "
                "Give uint8, or convert it with fm.read_image(image, value_range=(BLACK, WHITE))."
            )
        return conform_levels(quantize(values, value_range, "The image"), target)
    if not (isinstance(source, Image.Image) or is_named(source)):
        raise UserError(
            f"An image is a path, a Pillow image, an array or a tensor, not {type(source).__name__}."
        )
    name = getattr(source, "filename", "") or "the image" if isinstance(source, Image.Image) else str(source)
    try:
        if isinstance(source, Image.Image):  # It may not have been decoded yet.
            orientation = source.getexif().get(ExifTags.Base.Orientation)
            return conform(in_eight_bits(source, value_range, name), target, orientation)
        with user_path(source).open("rb") as file:
            return decode(file, target, value_range, name).levels
    except (OSError, UnreadableError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read {name}: {reason}. Give the path of an image, such as a JPEG."
        ) from error


def as_array(image: np.ndarray | Tensor) -> np.ndarray:
    """(H, W, C), from an image alone or in a batch of one."""
    batch = image if image.ndim == 4 and len(image) == 1 else image[None]
    if not (is_image_set(tuple(batch.shape)) or (batch.ndim == 3 and 0 not in batch.shape)):
        raise UserError(
            "An image is shaped (H, W), (C, H, W) or (H, W, C), with 1, 3 or 4 channels, "
            f"not {tuple(image.shape)}."
        )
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
