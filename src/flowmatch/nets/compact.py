"""The default network: a small U-Net on patches, built to learn the most per second.

It has no normalisation layers and no attention, which on a CPU cost more time than they save in steps.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from flowmatch.nets.architecture import Scalable, Shape, Width
from flowmatch.nets.layers import Embedding, cropped, embedded, embedding_layer, matrices, padded, zeroed

_FREQUENCIES = 16
_MIXER_CHANNELS = 8
_RUNGS = [(32, 1), (48, 1), (64, 1), (96, 1), (128, 1), (128, 2), (192, 2), (256, 2), (256, 3), (384, 3)]
"""Width and depth, from the smallest network to the largest."""
_LEAST_IMAGES = 8000  # However large they are: no network learns much in under 1,000 steps of 8.


class Compact(Scalable):
    peak_rate = 0.012

    kind: Literal["compact"] = "compact"
    patch: Annotated[int, Field(gt=0, le=64)]
    widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=12)]
    """Channels at each level, from the finest."""
    depth: Annotated[int, Field(gt=0, le=16)]
    """Blocks per level, on the way down and again on the way up. The coarsest, being cheap, has one more."""
    embedding: Width
    mixer: Width

    @property
    def width(self) -> int:
        return self.widths[0]

    @property
    def coarsest_patch(self) -> int:
        return self.patch * 2 ** (len(self.widths) - 1)

    @property
    def summary(self) -> str:
        widths = "-".join(map(str, self.widths))
        return f"compact, patch {self.patch}, widths {widths}, depth {self.depth}, dropout {self.dropout:g}"

    def build(self, shape: tuple[int, ...], embedding: Embedding) -> nn.Module:
        return CompactNetwork(self, shape, embedding)

    def resized(self, weights: dict[str, Tensor], old: Shape, new: Shape) -> dict[str, Tensor]:
        """Convolutions suit any size, so only what belongs to a position is stretched."""
        before, after = (_positions(shape, self.coarsest_patch) for shape in (old, new))

        def stretched(rows: Tensor) -> Tensor:
            maps = rows.reshape(len(rows), *before, _MIXER_CHANNELS).movedim(-1, 1)
            return functional.interpolate(maps, after, mode="bilinear").movedim(1, -1).flatten(1)

        # The mixer's first layer sums over positions, and there are more of them now.
        share = math.prod(before) / math.prod(after)
        return weights | {
            "position": functional.interpolate(
                weights["position"], _positions(new, self.patch), mode="bilinear"
            ),
            "mixer.gather.weight": share * stretched(weights["mixer.gather.weight"]),
            "mixer.scatter.weight": stretched(weights["mixer.scatter.weight"].T).T,
            "mixer.scatter.bias": stretched(weights["mixer.scatter.bias"][None])[0],
        }

    def parameterization(self, channels: int, may_clip: bool) -> str:
        return "bounded" if may_clip else "velocity"

    def decay_share(self, steps: int) -> float:
        """A short run is better for holding its peak rate."""
        return round(min(max(steps / 1000, 0.5), 1), 2)

    def batch_size(self, usual: int, afforded_steps: Callable[[], int]) -> int:
        """Below 700 steps, more of them are worth their cost."""
        return max(min(usual, 8), 4 * round(usual * min(max(afforded_steps() / 700, 0.5), 1) / 4))

    @staticmethod
    def ladder(shape: tuple[int, ...], of_size: object) -> Iterator[tuple["Compact", float]]:
        channels, rows, columns = shape
        for width, depth in _RUNGS:
            capacity = width * math.sqrt(depth) / (40 * math.sqrt(channels))
            yield Compact.of(shape, width, depth), max(5e7 * capacity**3 / (rows * columns), _LEAST_IMAGES)

    @staticmethod
    def latent_ladder(shape: tuple[int, ...]) -> Iterator[tuple["Compact", float]]:
        """As `ladder`. Each position of a latent holds much already, so there are no patches."""
        for width, depth in _RUNGS[2:]:
            yield Compact.of(shape, width, depth, patch=1), 60_000 * (width * math.sqrt(depth) / 96) ** 3

    @staticmethod
    def of(shape: tuple[int, ...], width: int, depth: int, patch: int = 2) -> "Compact":
        """With enough levels that the coarsest has about 8 x 8 positions.

        On pixels, patches above 2 lose the fine noise that the network must reproduce.
        """
        levels = 1 + max(0, math.ceil(math.log2(math.sqrt(shape[1] * shape[2]) / patch / 8)))
        widths = (width, *[2 * width] * (levels - 1))
        return Compact(
            patch=patch, widths=widths, depth=depth, embedding=max(64, width), mixer=min(8 * width, 256)
        )

    @staticmethod
    def scaled(shape: tuple[int, ...], scale: int, coarse: int, fine: int) -> "Compact":
        width = 8 * (scale + 1)
        network = Compact.of(shape, width, depth=1 + (width > 128) + (width > 256))
        *finer, last = network.widths
        return network.updated({"widths": (*finer, last + 8 * coarse), "mixer": network.mixer + 2 * fine})


class CompactNetwork(nn.Module):
    def __init__(self, settings: Compact, shape: tuple[int, ...], classes: Embedding) -> None:
        super().__init__()
        channels, patch, widths, embedding = shape[0], settings.patch, settings.widths, settings.embedding
        positions = math.prod(_positions(shape, settings.coarsest_patch))

        def blocks(level: int) -> nn.ModuleList:
            depth = settings.depth + (level == len(widths) - 1)
            return nn.ModuleList(Block(widths[level], embedding, settings.dropout) for _ in range(depth))

        self.patch = patch
        self.time = nn.Linear(2 * _FREQUENCIES, embedding)
        self.classes = embedding_layer(classes, embedding)
        if isinstance(self.classes, nn.Embedding):
            nn.init.normal_(self.classes.weight, std=0.5)
        self.embed = nn.Sequential(nn.SiLU(), nn.Linear(embedding, embedding), nn.SiLU())
        self.stem = nn.Conv2d(channels, widths[0], patch, patch)
        self.position = nn.Parameter(torch.empty(1, widths[0], *_positions(shape, patch)))
        nn.init.zeros_(self.position)
        self.encoder = nn.ModuleList(map(blocks, range(len(widths))))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.mixer = Mixer(widths[-1], positions, settings.mixer, embedding)
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(map(blocks, range(len(widths))))
        self.head = zeroed(nn.Conv2d(widths[0], channels * patch**2, 3, padding=1))
        self.gains = zeroed(nn.Linear(embedding, 2 * channels))
        self.to(memory_format=torch.channels_last)

    def hidden_weights(self) -> Iterator[nn.Parameter]:
        return matrices(self.encoder, self.down, self.mixer, self.up, self.decoder)

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None = None) -> Tensor:
        angles = t[:, None] * 10 ** torch.linspace(0, 1.5, _FREQUENCIES, device=t.device)
        known = embedded(self.classes, label)
        condition = self.embed(self.time(torch.cat([angles.sin(), angles.cos()], 1)) + known)

        h = self.stem(padded(x, self.patch))
        h = h + self.position.to(h.dtype)
        skips = []
        for level, blocks in enumerate(self.encoder):
            if level:
                skips.append(h)
                h = self.down[level - 1](padded(h, 2))
            h = _through(blocks, h, condition)
        h = self.mixer(h, condition)
        for level in reversed(range(len(self.decoder))):
            h = _through(self.decoder[level], h, condition)
            if level:
                skip = skips.pop()
                h = skip + cropped(self.up[level - 1](h), skip)
        h = cropped(functional.pixel_shuffle(self.head(h), self.patch), x).float()

        # A direct path for the input, so that its noise need not pass through the narrow layers.
        scale, direct = self.gains(condition).float()[..., None, None].chunk(2, 1)
        return torch.addcmul(h * (1 + scale), direct, x)


class Block(nn.Module):
    """A residual 3x3 convolution, scaled and shifted by time and class, then a 1x1 one."""

    def __init__(self, width: int, embedding: int, dropout: float) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.modulation = zeroed(nn.Linear(embedding, 2 * width))
        self.output = zeroed(nn.Conv2d(width, width, 1, bias=False))
        self.dropout = dropout

    def forward(self, h: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulation(condition)[..., None, None].chunk(2, 1)
        scale = scale + 1
        if self.training and self.dropout:
            # SiLU(0) is 0, so dropping whole channels here costs nothing per pixel.
            keep = functional.dropout(torch.ones_like(scale), self.dropout)
            scale, shift = scale * keep, shift * keep
        return h + self.output(functional.silu(torch.addcmul(shift, self.spatial(h), scale)))


class Mixer(nn.Module):
    """A residual MLP across every position of the coarsest level, which gives each one the whole picture."""

    def __init__(self, width: int, positions: int, hidden: int, embedding: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(width, _MIXER_CHANNELS)
        self.gather = nn.Linear(_MIXER_CHANNELS * positions, hidden)
        self.modulation = zeroed(nn.Linear(embedding, 2 * hidden))
        self.scatter = nn.Linear(hidden, _MIXER_CHANNELS * positions)
        self.output = zeroed(nn.Linear(_MIXER_CHANNELS, width))

    def forward(self, h: Tensor, condition: Tensor) -> Tensor:
        narrow = self.narrow(h.movedim(1, -1))
        scale, shift = self.modulation(condition).chunk(2, 1)
        hidden = functional.silu(torch.addcmul(shift, self.gather(narrow.flatten(1)), scale + 1))
        return h + self.output(self.scatter(hidden).view_as(narrow)).movedim(-1, 1)


def _positions(shape: Shape, patch: int) -> tuple[int, int]:
    return -(-shape[1] // patch), -(-shape[2] // patch)


def _through(blocks: nn.Module, h: Tensor, condition: Tensor) -> Tensor:
    for block in blocks.children():
        h = block(h, condition)
    return h
