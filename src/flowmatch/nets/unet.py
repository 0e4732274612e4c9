"""The U-Net of Denoising Diffusion Probabilistic Models (Ho et al., 2020), and torchcfm's variant of it."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from flowmatch.nets.architecture import Scalable, Width
from flowmatch.nets.layers import Embedding, TimeAndLabel, cropped, matrices, padded, sinusoid_angles, zeroed


class UNet(Scalable):
    kind: Literal["unet"] = "unet"
    widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)]
    """Channels at each level, from the finest."""
    depth: Annotated[int, Field(gt=0, le=16)]
    """Blocks per level on the way down; the way up has one more."""
    attention: tuple[int, ...]
    """The levels that have it. The middle always does."""
    embedding: Width
    group_width: Width = 4
    """A norm has up to 32 groups, each of at least this many channels."""
    style: Literal["torchcfm", "ho"] = "torchcfm"
    """They differ in time features, attention heads, the padding of downsampling and the norm's epsilon."""

    @property
    def width(self) -> int:
        return self.widths[0]

    @property
    def summary(self) -> str:
        widths = "-".join(map(str, self.widths))
        return (
            f"U-Net in the {self.style} style, widths {widths}, depth {self.depth}, dropout {self.dropout:g}"
        )

    def build(self, shape: tuple[int, ...], embedding: Embedding) -> nn.Module:
        return UNetNetwork(self, shape[0], embedding)

    @staticmethod
    def scaled(shape: tuple[int, ...], scale: int, coarse: int, fine: int) -> "UNet":
        """Grows towards torchcfm's proportions: small ones lack a level, a block and most attention."""
        width = 8 + 4 * scale
        octaves = round(math.log2(max(shape[1:])))
        levels = min(max(2, octaves - 1 if width >= 96 else max(min(octaves - 2, 3), octaves - 3)), 6)
        return UNet(
            widths=(width, *[2 * width] * (levels - 2), 2 * width + 4 * coarse),
            depth=2 if width >= 48 else 1,
            attention=(max(levels - 3, 0),) if width >= 96 else (),
            embedding=4 * width + 2 * fine,
            group_width=16,  # Narrower groups miss the CPU's vector units, and took half of a step.
        )


TORCHCFM = UNet(widths=(128, 256, 256, 256), depth=2, attention=(1,), embedding=512, dropout=0.1)
HO = UNet(widths=(128, 256, 256, 256, 512), depth=2, attention=(2,), embedding=512, dropout=0.1, style="ho")
"""The setting that DDIM (Song et al., 2021) published for CelebA-64. It is unchanged at 128 pixels."""


class UNetNetwork(nn.Module):
    """Its weights are registered in the order of torchcfm's, so that theirs can be taken one for one."""

    def __init__(self, settings: UNet, channels: int, classes: Embedding) -> None:
        super().__init__()
        self.settings = settings
        widths, last = settings.widths, len(settings.widths) - 1

        def stage(inputs: int, level: int) -> Stage:
            attention = [Attention(widths[level], settings)] if level in settings.attention else []
            return Stage([Block(inputs, widths[level], settings), *attention])

        self.conditioning = TimeAndLabel(2 * (widths[0] // 2), settings.embedding, classes)
        self.stem = nn.Conv2d(channels, widths[0], 3, padding=1)
        skips = [widths[0]]
        self.encoder = nn.ModuleList()
        for level, width in enumerate(widths):
            for _ in range(settings.depth):
                self.encoder.append(stage(skips[-1], level))
                skips.append(width)
            if level < last:
                self.encoder.append(Stage([_downsampling(width, settings)]))
                skips.append(width)
        width = widths[-1]
        self.middle = Stage(
            [Block(width, width, settings), Attention(width, settings), Block(width, width, settings)]
        )
        self.decoder = nn.ModuleList()
        for level in range(last, -1, -1):
            for block in range(settings.depth + 1):
                layers, width = stage(width + skips.pop(), level), widths[level]
                if level and block == settings.depth:
                    layers.extend([nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)])
                self.decoder.append(layers)
        self.head = nn.Sequential(
            _norm(width, settings), nn.SiLU(), zeroed(nn.Conv2d(width, channels, 3, padding=1))
        )
        self.to(memory_format=torch.channels_last)

    def hidden_weights(self) -> Iterator[nn.Parameter]:
        return matrices(self.encoder, self.middle, self.decoder)

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None = None) -> Tensor:
        count = self.settings.widths[0] // 2
        if self.settings.style == "ho":
            angles = sinusoid_angles(1000 * t, count, count - 1)
            features = [angles.sin(), angles.cos()]
        else:
            angles = sinusoid_angles(t, count)
            features = [angles.cos(), angles.sin()]
        condition = self.conditioning(torch.cat(features, 1), label)

        skips = [self.stem(padded(x, 2 ** (len(self.settings.widths) - 1)))]
        for stage in self.encoder:
            skips.append(stage(skips[-1], condition))
        h = self.middle(skips[-1], condition)
        for stage in self.decoder:
            h = stage(torch.cat([h, skips.pop()], 1), condition)
        return cropped(self.head(h), x)


class Stage(nn.ModuleList):
    """The layers between two skip connections."""

    def forward(self, h: Tensor, condition: Tensor) -> Tensor:
        for layer in self:
            h = layer(h, condition) if isinstance(layer, Block) else layer(h)
        return h


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, settings: UNet) -> None:
        super().__init__()
        self.first = nn.Sequential(
            _norm(inputs, settings), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)
        )
        self.modulation = nn.Linear(settings.embedding, outputs)
        self.second = nn.Sequential(
            _norm(outputs, settings),
            nn.SiLU(),
            nn.Dropout(settings.dropout),
            zeroed(nn.Conv2d(outputs, outputs, 3, padding=1)),
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, h: Tensor, condition: Tensor) -> Tensor:
        return self.shortcut(h) + self.second(self.first(h) + self.modulation(condition)[..., None, None])


class Attention(nn.Module):
    def __init__(self, width: int, settings: UNet) -> None:
        super().__init__()
        self.heads = width // 64 if settings.style == "torchcfm" and width % 64 == 0 else 1
        self.norm = _norm(width, settings)
        self.qkv = nn.Linear(width, 3 * width)
        self.output = zeroed(nn.Linear(width, width))

    def forward(self, h: Tensor) -> Tensor:
        pixels = self.norm(h).movedim(1, -1)
        # Grouped by head, then as query, key and value within each.
        qkv = self.qkv(pixels.flatten(1, 2)).unflatten(-1, (self.heads, 3, -1)).permute(3, 0, 2, 1, 4)
        mixed = functional.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).reshape(pixels.shape)
        return h + self.output(mixed).movedim(-1, 1)


def _norm(width: int, settings: UNet) -> nn.Module:
    groups = max(
        count
        for count in range(1, 33)
        if width % count == 0 and (count == 1 or width // count >= settings.group_width)
    )
    return nn.GroupNorm(groups, width, eps=1e-6 if settings.style == "ho" else 1e-5)


def _downsampling(width: int, settings: UNet) -> nn.Module:
    if settings.style == "ho":
        return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(width, width, 3, 2))
    return nn.Conv2d(width, width, 3, 2, padding=1)
