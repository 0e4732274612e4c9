"""The images that a request trains on."""

from typing import NamedTuple

import torch

from flowmatch.codecs.autoencoders import BUNDLED_STRIDE
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Observer, ignore
from flowmatch.data import Data, Fit, ImageSet, PixelFormat, open_data, parse_size
from flowmatch.data.levels import require_applied
from flowmatch.data.reading import Rules
from flowmatch.data.sizes import Size, choose_size
from flowmatch.data.summary import Shapes
from flowmatch.nets.families import preset
from flowmatch.options.declaration import refuse_given
from flowmatch.training.request import Request

_LARGE_SIDE = 96


class ImageLayout(NamedTuple):
    """How a stored run or a parent model read its images, which new ones must follow."""

    shape: tuple[int, ...]
    fit: Fit
    pixel_format: PixelFormat | None


def open_training_data(
    data: Data,
    request: Request,
    device: torch.device,
    rules: Rules,
    layout: ImageLayout | None = None,
    observe: Observer = ignore,
    stride: int | None = None,
) -> ImageSet:
    """All of `data`, whatever the request's limit. With a `stride`, large photos are sized for latents."""
    fixed_shape = layout and layout.shape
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
                "and only the network compact can change its size."
            )
        channels, size = fixed_shape[0], (fixed_shape[1], fixed_shape[2])

    def size_for(shapes: Shapes) -> Size:
        is_photo = (
            shapes.channels == 3 and not shapes.pixel_format["deep"] and shapes.median_side >= _LARGE_SIDE
        )
        if not (stride and (is_photo or request.autoencoder)):
            return choose_size(shapes, photo_side(request.seconds, device), rules)
        height, width = choose_size(shapes, 128 if _cpu_minutes(request.seconds, device) < 60 else 256)
        return max(height // stride, 1) * stride, max(width // stride, 1) * stride

    return open_data(
        data,
        size=size or size_for,
        channels=channels,
        fit=layout.fit if layout else request.fit or "crop",
        labels=request.labels,
        pixel_format=layout.pixel_format if layout else None,
        rules=rules,
        classes=request.classes,
        value_range=request.value_range,
        observe=observe,
    )


def photo_side(seconds: float | None, device: torch.device) -> int:
    """The side to shrink large pictures to: the largest at which the budget gives more than blur."""
    if seconds is None:
        return 64
    minutes = _cpu_minutes(seconds, device)
    return next((side for side, below in [(32, 3), (48, 10), (64, 120), (128, 2400)] if minutes < below), 256)


def are_large_photos(images: ImageSet) -> bool:
    """Whether they suit the bundled autoencoder. Rounding to its stride may have taken a little off."""
    (channels, height, width), stride = images.shape, BUNDLED_STRIDE
    fits = height % stride == width % stride == 0 and height * width >= (_LARGE_SIDE - stride) ** 2
    return fits and channels == images.own_channels == 3 and not images.pixel_format.deep


def _cpu_minutes(seconds: float | None, device: torch.device) -> float:
    return (seconds or 0) / 60 * (1 if device.type == "cpu" else 10)


def refuse_unused(request: Request, images: ImageSet, rules: Rules) -> None:
    """Refuse options that would do nothing on these images. Work begun under rules 1 was allowed them."""
    if rules == 1:
        return
    if not images.classes and request.class_dropout:
        refuse_given(request, ["class_dropout"], "without classes")
    require_applied(request.value_range, images.pixel_format)
    if images.classes and (published := preset(request.network)) and not published.takes_classes:
        raise UserError(f"The network {request.network} cannot use classes. Add {option('classes', False)}.")
