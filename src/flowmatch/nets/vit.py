"""A transformer on raw patches, after JiT (Li and He, 2025), without its in-context class tokens."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from flowmatch.core.errors import UserError
from flowmatch.nets.architecture import Scalable, Width
from flowmatch.nets.layers import Embedding, TimeAndLabel, cropped, matrices, padded, sinusoid_angles, zeroed

_TIME_FREQUENCIES = 128


class ViT(Scalable):
    kind: Literal["vit"] = "vit"
    patch: Annotated[int, Field(gt=0, le=128)]
    heads: Annotated[int, Field(gt=0, le=256)]
    head_width: Annotated[int, Field(gt=0, le=256, multiple_of=4)]
    depth: Annotated[int, Field(gt=0, le=64)]
    hidden: Width
    """The width of each block's SwiGLU."""
    bottleneck: Width
    """The inner width of the patch embedding."""

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    @property
    def summary(self) -> str:
        return f"ViT, patch {self.patch}, width {self.width}, depth {self.depth}, dropout {self.dropout:g}"

    def build(self, shape: tuple[int, ...], embedding: Embedding) -> nn.Module:
        return ViTNetwork(self, shape[0], embedding)

    def parameterization(self, channels: int, may_clip: bool) -> str:
        """As the paper found, large patches cannot carry each pixel's noise to the output."""
        return "clean" if self.patch >= 16 or self.width < channels * self.patch**2 else "velocity"

    @staticmethod
    def family(patch: float) -> Callable[..., "ViT"]:  # type: ignore[override]
        if patch not in range(1, 129):
            raise UserError(f"The patch of a ViT must be a whole number from 1 to 128, not {patch:g}.")
        return partial(ViT.scaled, int(patch))

    @staticmethod
    def scaled(patch: int, shape: tuple[int, ...], scale: int, coarse: int, fine: int) -> "ViT":
        """Depth grows with width, up to the 12 of JiT-B."""
        width = 16 * (scale + 1)
        head_width = next((size for size in (64, 32) if width % size == 0 and width > size), 16)
        return ViT(
            patch=patch,
            heads=width // head_width,
            head_width=head_width,
            depth=min(2 + width // 48, 12),
            hidden=2 * width + 8 * coarse + fine,
            bottleneck=min(width, 128),
        )


class ViTNetwork(nn.Module):
    def __init__(self, settings: ViT, channels: int, classes: Embedding) -> None:
        super().__init__()
        self.settings = settings
        width, values = settings.width, channels * settings.patch**2
        self.conditioning = TimeAndLabel(2 * _TIME_FREQUENCIES, width, classes)
        self.stem = nn.Sequential(
            nn.Linear(values, settings.bottleneck, bias=False), nn.Linear(settings.bottleneck, width)
        )
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.depth))
        self.norm = RMSNorm(width)
        self.modulation = zeroed(nn.Linear(width, 2 * width))
        self.head = zeroed(nn.Linear(width, values))
        for weight in matrices(self.stem):
            nn.init.xavier_uniform_(weight)

    def hidden_weights(self) -> Iterator[nn.Parameter]:
        return matrices(self.blocks)

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None = None) -> Tensor:
        angles = sinusoid_angles(t, _TIME_FREQUENCIES)
        condition = self.conditioning(torch.cat([angles.cos(), angles.sin()], 1), label)[:, None]

        patch = self.settings.patch
        patches = functional.pixel_unshuffle(padded(x, patch), patch)
        places = torch.cartesian_prod(*(torch.arange(side, device=x.device) for side in patches.shape[2:]))
        fixed = _position_angles(places, self.settings.width)
        h = self.stem(patches.flatten(2).mT) + torch.cat([fixed.sin(), fixed.cos()], 1)
        rotary = _position_angles(places, self.settings.head_width)
        turn = torch.cat([rotary.cos()] * 2, 1), torch.cat([-rotary.sin(), rotary.sin()], 1)
        for block in self.blocks:
            h = block(h, condition, turn)
        shift, scale = self.modulation(condition).chunk(2, -1)
        h = self.head(torch.addcmul(shift, self.norm(h), 1 + scale))
        return cropped(functional.pixel_shuffle(h.mT.reshape(patches.shape), patch), x)


class Block(nn.Module):
    """Attention and SwiGLU, each shifted, scaled and gated by time and class, and each starting at zero."""

    def __init__(self, settings: ViT) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.modulation = zeroed(nn.Linear(width, 6 * width))
        self.norms = nn.ModuleList([RMSNorm(width), RMSNorm(width)])
        self.qkv = nn.Linear(width, 3 * width)
        self.query_norm, self.key_norm = RMSNorm(settings.head_width), RMSNorm(settings.head_width)
        self.attended = nn.Linear(width, width)
        self.expand = nn.Linear(width, 2 * settings.hidden)
        self.contract = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(settings.hidden, width))

    def forward(self, h: Tensor, condition: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
        shift, scale, gate, shift2, scale2, gate2 = self.modulation(condition).chunk(6, -1)
        qkv = self.qkv(torch.addcmul(shift, self.norms[0](h), 1 + scale))
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = _rotated(self.query_norm(q), turn), _rotated(self.key_norm(k), turn)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        h = torch.addcmul(h, gate, self.attended(mixed))
        a, b = self.expand(torch.addcmul(shift2, self.norms[1](h), 1 + scale2)).chunk(2, -1)
        return torch.addcmul(h, gate2, self.contract(functional.silu(a) * b))


class RMSNorm(nn.RMSNorm):
    """In float32 whatever the input, with JiT's epsilon."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


def _position_angles(places: Tensor, width: int) -> Tensor:
    """For (row, column) `places` (N, 2), angles (N, width / 2): half for the row, half for the column."""
    return torch.cat([sinusoid_angles(place, width // 4) for place in places.T], 1)


def _rotated(x: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
    """Rotary encoding: turn each pair of features, one from each half of `x`, by its token's angle."""
    cosine, signed_sine = turn
    return torch.addcmul(x * cosine, x.roll(x.shape[-1] // 2, -1), signed_sine)
