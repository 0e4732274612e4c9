"""PixNerd's network: a transformer on patches, whose tokens generate an MLP for each patch's pixels.

The pass is cut into stages by what they depend on (prompt, time, image), so that a caller can keep results.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowmatch.pretrained.pixnerd.blocks import Block, FieldBlock, KeysAndValues, Norm, phases, repeated

_TIME_FEATURES = 256
_PIXEL_FEATURES = 64
_PIXELS_AT_ONCE = 2**15


class Timing(NamedTuple):
    """All that depends on the time alone."""

    embedding: Tensor
    text: list[Tensor]
    image: list[Tensor]


Generator = tuple[Tensor, Tensor]
"""The weight and bias that turn a token into the layers of the last field block."""


class PixNerd(nn.Module):
    """The velocity `forward(x, t, y)` for images (B, C, H, W), times (B,) and text features (B, L, E).

    The defaults are those of PixNerd-XXL-P16-T2I.
    """

    def __init__(
        self,
        in_channels: int = 3,
        patch_size: int = 16,
        hidden_size: int = 1536,
        num_groups: int = 24,
        num_encoder_blocks: int = 16,
        num_text_blocks: int = 4,
        num_decoder_blocks: int = 2,
        decoder_hidden_size: int = 64,
        txt_embed_dim: int = 2048,
        txt_max_length: int = 128,
    ) -> None:
        super().__init__()
        width, small = hidden_size, decoder_hidden_size
        self.channels, self.patch, self.head_width = in_channels, patch_size, width // num_groups
        time = nn.Sequential(nn.Linear(_TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width))
        self.t_embedder = nn.ModuleDict({"mlp": time})
        self.y_embedder = nn.ModuleDict({"proj": nn.Linear(txt_embed_dim, width), "norm": Norm(width)})
        self.y_pos_embedding = nn.Parameter(torch.zeros(1, txt_max_length, width))
        self.s_embedder = nn.ModuleDict({"proj": nn.Linear(in_channels * patch_size**2, width)})
        self._pixel_layer = [nn.Linear(in_channels + _PIXEL_FEATURES, small)]
        self.x_embedder = nn.ModuleDict({"embedder": nn.Sequential(*self._pixel_layer)})
        self.final_layer = nn.ModuleDict({"linear": nn.Linear(small, in_channels)})
        # Plain lists give the blocks their types; the ModuleLists give them their names in the checkpoint.
        self._text = [Block(width, num_groups, image=False) for _ in range(num_text_blocks)]
        self._image = [Block(width, num_groups, image=True) for _ in range(num_encoder_blocks)]
        self._fields = [FieldBlock(width, small) for _ in range(num_decoder_blocks)]
        self.text_refine_blocks = nn.ModuleList(self._text)
        self.blocks = nn.ModuleList([*self._image, *self._fields])

    def forward(self, x: Tensor, t: Tensor, y: Tensor, pixels: tuple[int, int] | None = None) -> Tensor:
        """With `pixels`, each token draws a patch of that size, and the transformer sees `x` resized."""
        timing = self.timing(t)
        keys = self.text_keys(self.refined_text(self.embedded_text(y), timing))
        return self.velocity(x, timing, keys, self.last_generator(), pixels)

    def timing(self, t: Tensor) -> Timing:
        half = _TIME_FEATURES // 2
        angles = t[:, None].float() * 10 ** -(torch.arange(half, device=t.device) / half)
        embedding = self.t_embedder["mlp"](torch.cat([angles.cos(), angles.sin()], 1))
        c = functional.silu(embedding)
        text, image = ([block.adaLN_modulation(c) for block in part] for part in (self._text, self._image))
        return Timing(embedding, text, image)

    def embedded_text(self, y: Tensor) -> Tensor:
        return self.y_embedder["norm"](self.y_embedder["proj"](y)) + self.y_pos_embedding

    def refined_text(self, text: Tensor, timing: Timing) -> Tensor:
        for block, modulation in zip(self._text, timing.text, strict=True):
            text = block(text, modulation)
        return text

    def text_keys(self, text: Tensor) -> list[KeysAndValues]:
        return [block.text_keys(text) for block in self._image]

    def last_generator(self) -> Generator:
        """With the output layer multiplied into the second half, which then has C outputs in place of d."""
        generator = cast(nn.Linear, self._fields[-1].param_generator1[0])
        output = cast(nn.Linear, self.final_layer["linear"]).weight.float()

        def folded(values: Tensor) -> Tensor:
            first, second = values.chunk(2)
            with torch.autocast(values.device.type, enabled=False):
                second = output @ second.float().view(2 * output.shape[1], output.shape[1], -1)
            return torch.cat([first, second.view(-1, *values.shape[1:]).to(values.dtype)])

        return folded(generator.weight), folded(generator.bias)

    def velocity(
        self,
        x: Tensor,
        timing: Timing,
        keys: Sequence[KeysAndValues],
        last: Generator,
        pixels: tuple[int, int] | None = None,
    ) -> Tensor:
        """If `keys` have several times the rows of `x`, then `x` stands for that many copies of itself."""
        pixels = pixels or (self.patch, self.patch)
        grid = x.shape[2] // pixels[0], x.shape[3] // pixels[1]
        rows, columns = (torch.arange(count * self.patch, device=x.device) for count in grid)
        seen = x[:, :, rows * pixels[0] // self.patch][..., columns * pixels[1] // self.patch]
        tokens = self.s_embedder["proj"](_patches(seen, grid).transpose(2, 3).flatten(2))
        # The spans are crossed, as they were in training: rows run up to the number of columns.
        rotation = phases(grid, grid[::-1], self.head_width // 4, x.device)
        for block, modulation, text in zip(self._image, timing.image, keys, strict=True):
            tokens = block(tokens, modulation, text, rotation)

        codes = functional.silu(tokens + timing.embedding[:, None])
        # The authors' features are these cosines alone. Their span stays 16 when patches are scaled.
        spans = (self.patch, self.patch) if pixels == (self.patch, self.patch) else (16, 16)
        features = phases(pixels, spans, _PIXEL_FEATURES // 2, x.device).real
        (layer,) = self._pixel_layer
        table = functional.linear(features, layer.weight[:, self.channels :], layer.bias)
        values = _patches(x, grid).flatten(0, 1)
        drawn = self._drawn(values, table, codes.view(-1, len(values), codes.shape[-1]), last)
        return (
            drawn.view(-1, *grid, *pixels, self.channels).permute(0, 5, 1, 3, 2, 4).reshape(-1, *x.shape[1:])
        )

    def _drawn(self, values: Tensor, table: Tensor, codes: Tensor, last: Generator) -> Tensor:
        """From patches (N, pixels, C) and their codes (copies, N, D), velocities (copies, N, pixels, C)."""
        generated = [
            *(block.param_generator1(codes) for block in self._fields[:-1]),
            functional.linear(codes, *last),
        ]
        copies, parts = len(codes), []
        step = max(1, _PIXELS_AT_ONCE // (copies * len(table)))
        for start in range(0, len(values), step):
            u = functional.linear(
                values[start : start + step], self._pixel_layer[0].weight[:, : self.channels]
            )
            u = repeated(u + table, copies * len(u))
            *inner, final = (each[:, start : start + step].flatten(0, 1) for each in generated)
            for block, layers in zip(self._fields, inner, strict=False):
                u = u + block(u, layers)
            drawn = self.final_layer["linear"](u) + self._fields[-1](u, final)
            parts.append(drawn.unflatten(0, (copies, -1)))
        return torch.cat(parts, 1)


def _patches(x: Tensor, grid: tuple[int, int]) -> Tensor:
    """(B, C, H, W) as (B, patches, pixels, C), both in row order."""
    cut = x.unflatten(3, (grid[1], -1)).unflatten(2, (grid[0], -1))
    return cut.permute(0, 2, 4, 3, 5, 1).flatten(3, 4).flatten(1, 2)
