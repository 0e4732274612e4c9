"""Linear filters on images (..., C, H, W)."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_RADIUS_IN_SIGMAS = 8.25  # The course's 265 taps at sigma 16.


def blur(x: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur whose borders are reflected without repeating the edge pixel.

    As two matrix products, it takes the same time for any sigma, and allows kernels wider than the image.
    """
    return _blur_matrix(x.shape[-2], sigma).to(x) @ x @ _blur_matrix(x.shape[-1], sigma).to(x).T


def grey(x: Tensor) -> Tensor:
    """The mean of the channels, in every channel."""
    return x.mean(-3, keepdim=True).expand_as(x)


def smear(x: Tensor, length: int) -> Tensor:
    """The mean of an odd number of pixels along the diagonal from the top left, with zeros outside."""
    height, width = x.shape[-2:]
    padded, total = functional.pad(x, [length // 2] * 4), torch.zeros_like(x)
    for offset in range(length):
        total += padded[..., offset : offset + height, offset : offset + width]
    return total / length


def reflected(positions: Tensor, size: int) -> Tensor:
    """Any whole `positions`, folded back into 0 to `size` - 1 at both borders."""
    period = max(2 * (size - 1), 1)
    return torch.minimum(positions % period, -positions % period)


@lru_cache(maxsize=16)
def _blur_matrix(size: int, sigma: float) -> Tensor:
    radius = int(_RADIUS_IN_SIGMAS * sigma)
    offsets = torch.arange(-radius, radius + 1)
    weights = torch.softmax(-0.5 * (offsets.double() / sigma) ** 2, 0)
    sources = reflected(torch.arange(size)[:, None] + offsets, size)
    matrix = torch.zeros(size, size, dtype=torch.float64).scatter_add_(1, sources, weights.expand_as(sources))
    return matrix.where(matrix > 1e-12, 0)  # Products with the far tail would be subnormal, and slow.
