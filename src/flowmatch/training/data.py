"""The images that a request trains on."""

from typing import NamedTuple

import torch

from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Observer, ignore
from flowmatch.data import Data, Fit, ImageSet, PixelFormat, open_data, parse_size
from flowmatch.data.reading import Rules
from flowmatch.training.request import Request


class Like(NamedTuple):
    """How a stored run or a parent model read its images, which new ones must follow."""

    shape: tuple[int, ...]
    fit: Fit
    pixel_format: PixelFormat | None


def open_training_data(
    data: Data,
    request: Request,
    device: torch.device,
    rules: Rules,
    like: Like | None = None,
    observe: Observer = ignore,
) -> ImageSet:
    """All of `data`, whatever the request's limit."""
    fixed_shape = like and like.shape
    size = parse_size(request.size) if request.size else None
    channels = 1 if request.grey else None
    if fixed_shape:
        if (
            len(fixed_shape) != 3
            or size not in (None, fixed_shape[1:])
            or channels not in (None, fixed_shape[0])
        ):
            raise UserError(
                f"{option('from_model')} keeps its model's shape, {fixed_shape}, "
                f"which must be that of the images."
            )
        channels, size = fixed_shape[0], (fixed_shape[1], fixed_shape[2])
    return open_data(
        data,
        size=size,
        channels=channels,
        fit=like.fit if like else request.fit or "crop",
        labels=request.labels,
        pixel_format=like.pixel_format if like else None,
        rules=rules,
        classes=request.classes,
        fallback_side=photo_side(request.seconds, device),
        value_range=request.value_range,
        observe=observe,
    )


def photo_side(seconds: float | None, device: torch.device) -> int:
    """The side to shrink large pictures to: the largest at which the budget gives more than blur."""
    if seconds is None:
        return 64
    minutes = seconds / 60 * (1 if device.type == "cpu" else 10)
    return next((side for side, below in [(32, 3), (48, 10), (64, 120), (128, 2400)] if minutes < below), 256)
