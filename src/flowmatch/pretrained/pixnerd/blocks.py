"""PixNerd's layers. Their attributes are named as the tensors of its checkpoint are."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowmatch.nets.layers import sinusoid_angles

KeysAndValues = tuple[Tensor, Tensor]
"""Each (B, heads, tokens, head width)."""


class Norm(nn.Module):
    """Root-mean-square normalisation, computed in float32 whatever the input's type."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, z: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(z, dim=-1, keepdim=True, dtype=torch.float32)
        return (z * torch.rsqrt(length**2 / z.shape[-1] + 1e-6)).mul_(self.weight).to(z.dtype)


@lru_cache(maxsize=8)
def phases(grid: tuple[int, int], spans: tuple[int, int], frequencies: int, device: torch.device) -> Tensor:
    """exp(i angle) for each position of a (rows, columns) grid, as (positions, 2 frequencies).

    Coordinates run from 0 to the (vertical, horizontal) `spans`, both ends included. Horizontal and
    vertical angles alternate.
    """
    down, across = torch.meshgrid(*map(torch.linspace, (0, 0), spans, grid), indexing="ij")
    axes = [sinusoid_angles(axis.flatten(), frequencies) for axis in (across, down)]
    angles = torch.stack(axes, -1).flatten(1)
    return torch.polar(torch.ones_like(angles), angles).to(device)


class Block(nn.Module):
    """Attention, then a gated MLP, each shifted, scaled and gated by time."""

    def __init__(self, width: int, heads: int, image: bool) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = Norm(width), Norm(width)
        self.adaLN_modulation = nn.Sequential(nn.Linear(width, 6 * width))
        inputs = {"qkv_x": 3, "kv_y": 2} if image else {"qkv": 3}
        self.attn = nn.ModuleDict(
            {name: nn.Linear(width, count * width, bias=False) for name, count in inputs.items()}
            | {
                "q_norm": Norm(width // heads),
                "k_norm": Norm(width // heads),
                "proj": nn.Linear(width, width),
            }
        )
        self.mlp = nn.ModuleDict(
            {"w12": nn.Linear(width, 8 * width, bias=False), "w3": nn.Linear(4 * width, width, bias=False)}
        )

    def text_keys(self, text: Tensor) -> KeysAndValues:
        keys, values = self._by_head(self.attn["kv_y"](text), 2)
        return self.attn["k_norm"](keys), values

    def forward(
        self,
        z: Tensor,
        modulation: Tensor,
        text: KeysAndValues | None = None,
        rotation: Tensor | None = None,
    ) -> Tensor:
        """If `text` has several times the rows of `z`, `z` stands for that many copies of itself."""
        shift1, scale1, gate1, shift2, scale2, gate2 = modulation[:, None].chunk(6, -1)
        h = torch.addcmul(shift1, self.norm1(z), 1 + scale1)
        q, k, v = self._by_head(self.attn["qkv" if text is None else "qkv_x"](h), 3)
        q, k = self.attn["q_norm"](q), self.attn["k_norm"](k)
        if text is not None and rotation is not None:
            q, k, v, z = (
                repeated(each, len(text[0])) for each in (_rotated(q, rotation), _rotated(k, rotation), v, z)
            )
            k, v = torch.cat([k, text[0]], 2), torch.cat([v, text[1]], 2)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        z = torch.addcmul(z, gate1, self.attn["proj"](mixed))
        gate, value = self.mlp["w12"](torch.addcmul(shift2, self.norm2(z), 1 + scale2)).chunk(2, -1)
        return torch.addcmul(z, gate2, self.mlp["w3"](functional.silu(gate).mul_(value)))

    def _by_head(self, joined: Tensor, parts: int) -> tuple[Tensor, ...]:
        return joined.unflatten(-1, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()


class FieldBlock(nn.Module):
    """Each token generates the two layers of an MLP for the pixels of its patch."""

    def __init__(self, code_width: int, width: int) -> None:
        super().__init__()
        self.param_generator1 = nn.Sequential(nn.Linear(code_width, 4 * width**2))
        self.norm = Norm(width)

    def forward(self, u: Tensor, generated: Tensor) -> Tensor:
        """The MLP's output for pixels `u` (tokens, pixels, width). Its second layer may have any width."""
        width = u.shape[-1]
        first, second = generated[:, : 2 * width**2], generated[:, 2 * width**2 :]
        first = functional.normalize(first.unflatten(1, (width, 2 * width)), dim=1)
        return functional.silu(self.norm(u) @ first) @ second.unflatten(1, (2 * width, -1))


def repeated(batch: Tensor, rows: int) -> Tensor:
    return batch if len(batch) == rows else batch.repeat(rows // len(batch), *[1] * (batch.ndim - 1))


def _rotated(u: Tensor, rotation: Tensor) -> Tensor:
    pairs = torch.view_as_complex(u.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation).flatten(-2).to(u.dtype)
