"""The MNIST U-Nets of Berkeley's CS180 project "Fun with Flow Models".

The course keeps pixels in [0, 1]. Its state y and time u follow from ours by an exact change of variables,
y = (x + t) / (1 + t) and u = 2 t / (1 + t), which the network applies to its own input.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowmatch.core.errors import UserError, option
from flowmatch.core.fields import per_row
from flowmatch.nets.architecture import Architecture, Width
from flowmatch.nets.layers import Embedding

Task = Literal["denoiser", "pure-noise", "time", "class"]


class Course(Architecture):
    kind: Literal["course"] = "course"
    task: Task
    """The first two are the unconditional network, fed a noisy image or the noise alone."""
    width: Width

    @property
    def summary(self) -> str:
        return f"the course's U-Net ({self.task}), width {self.width}"

    @property
    def takes_classes(self) -> bool:
        return self.task == "class"

    def build(self, shape: tuple[int, ...], embedding: Embedding) -> nn.Module:
        classes = embedding if isinstance(embedding, int) else 0
        if tuple(shape[1:]) != (28, 28):
            raise UserError(f"The course's networks take only 28x28 images. Add {option('size', 28)}.")
        if self.task == "class" and not classes:
            raise UserError("The course's class-conditioned network needs data with classes.")
        return CourseNetwork(self, shape[0], classes)


class CourseNetwork(nn.Module):
    """The denoisers return the image in [-1, 1]; the flows, the course's velocity less 1/2."""

    def __init__(self, settings: Course, channels: int, classes: int) -> None:
        super().__init__()
        self.task, self.classes = settings.task, classes
        self.unet = Backbone(channels, settings.width)
        widths = 2 * settings.width, settings.width
        self.time = nn.ModuleList(_dense(1, width) for width in widths if self.task in ("time", "class"))
        self.label = nn.ModuleList(_dense(classes, width) for width in widths if self.task == "class")

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None = None) -> Tensor:
        time = per_row(t, x)
        if not self.time:
            noisy = (x / time + 1) / 2 if self.task == "denoiser" else x
            return 2 * self.unet(noisy).float() - 1
        factors = [dense(2 * t[:, None] / (1 + t[:, None])) for dense in self.time]
        offsets = None
        if self.label:
            label = torch.full((len(x),), self.classes, device=x.device) if label is None else label
            one_hot = functional.one_hot(label, self.classes + 1)[:, :-1].to(x.dtype)
            factors, offsets = [dense(one_hot) for dense in self.label], factors
        return self.unet((x + time) / (1 + time), factors, offsets).float() - 0.5


class Backbone(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.first = _block(channels, width)
        self.down = nn.ModuleList([_down(width, width), _down(width, 2 * width)])
        self.bottleneck = nn.Sequential(
            nn.AvgPool2d(7), nn.GELU(), _activated(nn.ConvTranspose2d(2 * width, 2 * width, 7, 7))
        )
        self.up = nn.ModuleList([_up(4 * width, width), _up(2 * width, width)])
        self.last = nn.Sequential(_block(2 * width, width), nn.Conv2d(width, channels, 3, 1, 1))
        self.to(memory_format=torch.channels_last)

    def forward(
        self, y: Tensor, factors: list[Tensor] | None = None, offsets: list[Tensor] | None = None
    ) -> Tensor:
        """`factors` and then `offsets` act on the input of each of the two upward blocks."""
        skips = [self.first(y)]
        for down in self.down:
            skips.append(down(skips[-1]))
        h = self.bottleneck(skips[-1])
        for level, up in enumerate(self.up):
            h = h * factors[level] if factors else h
            h = h + offsets[level] if offsets else h
            h = up(torch.cat([h, skips.pop()], 1))
        return self.last(torch.cat([h, skips.pop()], 1))


def _activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.GELU())


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(*(_activated(nn.Conv2d(width, outputs, 3, 1, 1)) for width in (inputs, outputs)))


def _down(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_activated(nn.Conv2d(inputs, outputs, 3, 2, 1)), _block(outputs, outputs))


def _up(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_activated(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)), _block(outputs, outputs))


def _dense(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, outputs), nn.GELU(), nn.Linear(outputs, outputs)
    return nn.Sequential(*layers, nn.Unflatten(1, (outputs, 1, 1)))
