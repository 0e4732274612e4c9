"""A residual MLP on the flattened image: the network with no locality at all."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from flowmatch.nets.architecture import Scalable, Width
from flowmatch.nets.layers import Embedding, TimeAndLabel, matrices, sinusoid_angles, zeroed

_TIME_FREQUENCIES = 16


class MLP(Scalable):
    kind: Literal["mlp"] = "mlp"
    width: Width
    hidden: Width
    depth: Annotated[int, Field(gt=0, le=64)] = 3

    @property
    def summary(self) -> str:
        return f"MLP, width {self.width}, depth {self.depth}, dropout {self.dropout:g}"

    def build(self, shape: tuple[int, ...], embedding: Embedding) -> nn.Module:
        return MLPNetwork(self, math.prod(shape), embedding)

    def parameterization(self, channels: int, may_clip: bool) -> str:
        return "clean"  # It cannot carry each pixel's noise to its output, as a velocity needs.

    @staticmethod
    def scaled(shape: tuple[int, ...], scale: int, coarse: int, fine: int) -> "MLP":
        width = 8 * (scale + 1) * (1 + scale // 24)
        return MLP(width=width, hidden=width + 8 * coarse + fine)


class MLPNetwork(nn.Module):
    def __init__(self, settings: MLP, values: int, classes: Embedding) -> None:
        super().__init__()
        self.conditioning = TimeAndLabel(2 * _TIME_FREQUENCIES, settings.width, classes)
        self.stem = nn.Linear(values, settings.width)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.depth))
        self.head = zeroed(nn.Linear(settings.width, values))

    def hidden_weights(self) -> Iterator[nn.Parameter]:
        return matrices(self.blocks)

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None = None) -> Tensor:
        angles = sinusoid_angles(30 * t, _TIME_FREQUENCIES)
        condition = self.conditioning(torch.cat([angles.cos(), angles.sin()], 1), label)
        h = self.stem(x.flatten(1))
        for block in self.blocks:
            h = block(h, condition)
        return self.head(h).view(x.shape)


class Block(nn.Module):
    def __init__(self, settings: MLP) -> None:
        super().__init__()
        self.expand = nn.Linear(settings.width, settings.hidden)
        self.modulation = zeroed(nn.Linear(settings.width, 2 * settings.hidden))
        self.contract = nn.Sequential(
            nn.Dropout(settings.dropout), zeroed(nn.Linear(settings.hidden, settings.width))
        )

    def forward(self, h: Tensor, condition: Tensor) -> Tensor:
        shift, scale = self.modulation(condition).chunk(2, -1)
        return h + self.contract(functional.silu(torch.addcmul(shift, self.expand(h), 1 + scale)))
