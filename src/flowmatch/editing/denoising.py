"""Taking noise out of an image: by a blur, in one step, and tile by tile."""

from itertools import product

import torch
from torch import Tensor

from flowmatch.core.devices import batches
from flowmatch.core.events import Observer, Progress
from flowmatch.core.fields import Field, estimate
from flowmatch.editing.filters import blur, reflected

BLUR_SIGMAS = (1, 2, 4, 8, 16)


def best_blur(x: Tensor, t: float, clean: Tensor) -> tuple[Tensor, int]:
    """The Gaussian blur of x / t that is nearest to `clean`, and its sigma."""
    blurred = [(blur(x / t, sigma), sigma) for sigma in BLUR_SIGMAS]
    return min(blurred, key=lambda each: float((each[0] - clean).square().mean()))


def time_of(noise_level: float) -> float:
    """The time at which x_t / t is an image with noise of this deviation, where black to white is 1."""
    return 1 / (1 + 2 * noise_level)


def tiled_estimate(
    field: Field, x: Tensor, t: float, tile: tuple[int, int], rows_per_call: int, observe: Observer
) -> Tensor:
    """The one-step estimate of `x` (C, H, W) of any size, as a blend of overlapping tiles."""
    height, width = x.shape[1:]
    rows, columns = (
        reflected(torch.arange(max(size, side)), size) for size, side in zip(x.shape[1:], tile, strict=True)
    )
    x = x[:, rows][:, :, columns]
    spans = [_spans(size, side) for size, side in zip(x.shape[1:], tile, strict=True)]
    places = list(product([slice(None)], *spans))
    window = torch.outer(*(torch.hann_window(side + 2, periodic=False)[1:-1] for side in tile)).to(x)
    weights = torch.zeros_like(x[:1])
    for place in places:
        weights[place] += window
    total = torch.zeros_like(x)
    for call in batches(len(places), rows_per_call):
        tiles = torch.stack([x[places[index]] for index in call])
        for index, denoised in zip(call, estimate(tiles, t, field(tiles, t)), strict=True):
            total[places[index]] += denoised * window / weights[places[index]]
        observe(Progress("Denoising tiles", call.stop, len(places)))
    return total[:, :height, :width]


def _spans(size: int, side: int) -> list[slice]:
    starts = [*range(0, size - side, max(3 * side // 4, 1)), size - side]
    return [slice(start, start + side) for start in starts]
