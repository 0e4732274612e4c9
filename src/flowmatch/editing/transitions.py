"""The frames in which an illusion turns from one view into another."""

import torch
from torch import Tensor
from torch.nn import functional

from flowmatch.editing.views import View

_SPECKS = 2
"""Per screen pixel and axis, so that a turned piece shows no holes."""


def moving(view: View, image: Tensor, progress: float, zoom: float) -> Tensor:
    """`image` (C, H, W) on its way to `view`, drawn `zoom` times its size in the middle of a white square."""
    channels, height, width = image.shape
    rows, columns = (_specks(size, zoom) for size in (height, width))
    pixels = (rows.round()[:, None] * width + columns.round()).long().flatten()
    points = view.motion((columns + 1j * rows[:, None]).flatten(), pixels, progress)
    side = canvas_side(image, zoom)
    points = (points - complex(width - 1, height - 1) / 2) * zoom + (1 + 1j) * side / 2
    column, row = (part.floor().clamp(0, side - 1).long() for part in (points.real, points.imag))
    shown = torch.full((side**2,), height * width).scatter_reduce_(0, row * side + column, pixels, "amin")
    colours = image.flatten(1) * (1 + (view.sign - 1) * progress)
    return functional.pad(colours, (0, 1), value=1.0)[:, shown].view(channels, side, side)


def receding(image: Tensor, seen: Tensor, distance: float, progress: float, zoom: float) -> Tensor:
    """`image` fading into what is `seen` of it, while it shrinks `distance` times."""
    scale = zoom / (1 + (distance - 1) * progress)
    size = [max(1, round(side * scale)) for side in image.shape[1:]]
    mode = "nearest" if scale >= 1 else "area"
    shown = functional.interpolate(torch.lerp(image, seen, progress)[None], size, mode=mode)[0]
    below, right = (canvas_side(image, zoom) - side for side in size)
    return functional.pad(shown, (right // 2, right - right // 2, below // 2, below - below // 2), value=1.0)


def canvas_side(image: Tensor, zoom: float) -> int:
    return 2 * round(0.75 * zoom * max(image.shape[1:]))


def _specks(size: int, zoom: float) -> Tensor:
    count = round(size * zoom * _SPECKS)
    return (torch.arange(count, dtype=torch.float64) + 0.5) * size / count - 0.5
