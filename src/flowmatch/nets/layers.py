"""Parts that networks share."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

M = TypeVar("M", bound=nn.Module)

Embedding = int | Callable[[int], nn.Module]
"""A number of classes, or else a function that makes the layer from a condition to a vector of a width."""


def zeroed(module: M) -> M:
    """`module` with all its weights at zero, so that the branch it ends starts as no change."""
    for weight in module.parameters():
        nn.init.zeros_(weight)
    return module


def parameter_count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def matrices(*parts: nn.Module) -> Iterator[nn.Parameter]:
    """The weights of `parts` that map hidden features to hidden features, which suit Muon."""
    for part in parts:
        yield from (w for name, w in part.named_parameters() if w.ndim > 1 and "modulation" not in name)


def padded(h: Tensor, multiple: int) -> Tensor:
    """(B, C, H, W) with zeros below and to the right, up to sides that `multiple` divides."""
    bottom, right = -h.shape[2] % multiple, -h.shape[3] % multiple
    return functional.pad(h, (0, right, 0, bottom)) if bottom or right else h


def cropped(h: Tensor, like: Tensor) -> Tensor:
    return h if h.shape[2:] == like.shape[2:] else h[..., : like.shape[2], : like.shape[3]]


def sinusoid_angles(values: Tensor, count: int, divisor: int | None = None) -> Tensor:
    """`values` (N,) times the frequencies 10000^(-k / divisor) for k below `count`, as (N, count)."""
    return values[:, None] * 10_000 ** -(torch.arange(count, device=values.device) / (divisor or count))


def embedding_layer(embedding: Embedding, width: int) -> nn.Module:
    """For classes, a table whose last row stands for no class."""
    return nn.Embedding(embedding + 1, width) if isinstance(embedding, int) else embedding(width)


def embedded(layer: Any, label: Tensor | None) -> Tensor:
    return layer.weight[-1] if label is None else layer(label)


class TimeAndLabel(nn.Module):
    """Time features (B, features) through two layers, plus a vector for the condition if there is one."""

    def __init__(self, features: int, width: int, embedding: Embedding) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width))
        self.classes = embedding_layer(embedding, width) if embedding else None

    def forward(self, features: Tensor, label: Tensor | None) -> Tensor:
        vector = self.time(features)
        return functional.silu(vector if self.classes is None else vector + embedded(self.classes, label))
