"""The default recipe's rules of thumb, from the data's size and the amount of training.

docs/reference/training.md gives the measurements behind them, and says where they are extrapolated.
"""

import math
from collections.abc import Iterator

import torch

from flowmatch.nets import BuiltIn, Compact
from flowmatch.nets.families import nearest_size

Shape = tuple[int, int, int]

_RUNGS = [(32, 1), (48, 1), (64, 1), (96, 1), (128, 1), (128, 2), (192, 2), (256, 2), (256, 3), (384, 3)]
"""Width and depth, from the smallest network to the largest."""
_LEAST_IMAGES = 8000  # However large they are: no network learns much in under 1,000 steps of 8.
_OTHER_RUNGS = [200_000, 500_000, 1_000_000, 2_000_000, 5_000_000, 12_000_000, 35_000_000]


def photo_side(seconds: float | None, device: torch.device) -> int:
    """The side to shrink large pictures to: the largest at which the budget gives more than blur."""
    if seconds is None:
        return 64
    minutes = seconds / 60 * (1 if device.type == "cpu" else 10)
    return next((side for side, below in [(32, 3), (48, 10), (64, 120), (128, 2400)] if minutes < below), 256)


def batch_size(shape: Shape, device: torch.device) -> int:
    """Enough pixels to outweigh a step's fixed cost."""
    pixels, most = (96_000, 128) if device.type == "cpu" else (768_000, 256)
    return min(max(8 * round(pixels / math.prod(shape[1:]) / 8), 8), most)


def smaller_batch(size: int, steps: int) -> int:
    """For a budget of `steps` batches of `size`. Below 700, more steps are worth their cost."""
    return max(min(size, 8), 4 * round(size * min(max(steps / 700, 0.5), 1) / 4))


def ladder(name: str, shape: Shape, classes: int) -> Iterator[tuple[BuiltIn, float]]:
    """Networks of rising size, each with the number of training images from which it is the best one."""
    if name != "compact":
        yield from ((nearest_size(name, shape, classes, count), count / 5) for count in _OTHER_RUNGS)
        return
    channels, rows, columns = shape
    for width, depth in _RUNGS:
        capacity = width * math.sqrt(depth) / (40 * math.sqrt(channels))
        yield Compact.of(shape, width, depth), max(5e7 * capacity**3 / (rows * columns), _LEAST_IMAGES)


def dropout(epochs: float) -> float:
    """None until images are seen often enough to be learned by heart."""
    return 0.0 if epochs < 100 else 0.1 if epochs < 400 else 0.2


def learning_rate(steps: int, network: BuiltIn) -> float:
    """For Muon. Longer runs and wider networks need less."""
    peak = 0.012 if isinstance(network, Compact) else 0.006
    return peak * min(1, (1000 / steps) ** 0.25) * min(1, (48 / network.width) ** 0.5)


def decay_share(steps: int, network: object) -> float:
    """A short run is better for holding its peak rate; a long one is not, nor is a ViT."""
    return round(min(max(steps / 1000, 0.5), 1), 2) if isinstance(network, Compact) else 1


def weight_decay(steps: int, learning_rate: float) -> float:
    """Such that weights are forgotten over about half of the run."""
    return min(2 / (learning_rate * steps), 0.3)
