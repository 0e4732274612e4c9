"""Which pixels a mask marks."""

import torch
from torch import Tensor

from flowmatch.data.levels import ValueRange
from flowmatch.data.single_images import Picture, read_original

_ALIKE = 0.1  # Values in [-1, 1] that differ by less are one colour.
_NEARLY_ALL = 0.98


def read_mask(picture: Picture, value_range: ValueRange | None = None) -> Tensor:
    """(H, W) booleans that are true for what is to be redrawn. There may be none.

    In a mask of black and white, that is the white. With transparency around strokes of one colour, it is
    the strokes. In any other picture with transparency, it is the hole that was erased.
    """
    image, pixel_format = read_original(picture, value_range)
    if not pixel_format.alpha:
        return image.mean(0) > 0
    colours, opacity = image[:3], (image[3] + 1) / 2
    shown = opacity > opacity.max() / 2
    light = shown & (colours.mean(0) > 0)
    if shown.all() or not shown.any():
        return light
    paint = colours[:, opacity > 0.9 * opacity.max()]  # (3, N), without soft edges.
    white, black = _share(paint, torch.tensor(1)), _share(paint, torch.tensor(-1))
    # Strokes leave most of the edge transparent, and a hole does not.
    drawn = torch.cat([shown[0], shown[-1], shown[:, 0], shown[:, -1]]).float().mean() < 0.5
    if white > _NEARLY_ALL or (drawn and light.any() and white + black > _NEARLY_ALL):
        return light
    return shown if drawn and _share(paint, paint.median(1, keepdim=True).values) > _NEARLY_ALL else ~shown


def _share(paint: Tensor, colour: Tensor) -> float:
    return ((paint - colour).abs().amax(0) < _ALIKE).float().mean().item()
