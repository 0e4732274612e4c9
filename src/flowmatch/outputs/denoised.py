"""One image denoised from several times, and the pictures that compare the methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from flowmatch.core.pictures import png
from flowmatch.editing.denoising import Level
from flowmatch.evaluation.psnr import psnr
from flowmatch.outputs.sheets import Row, Sheet, Tile

LARGEST_ERROR = 0.5


@dataclass(frozen=True)
class Denoised:
    image: Tensor
    levels: Sequence[Level]

    @cached_property
    def psnr(self) -> dict[str, dict[str, float]]:
        scores: dict[str, dict[str, float]] = {}
        for level in self.levels:
            for method, image in level.estimates.items():
                scores.setdefault(method, {})[str(level.t)] = float(psnr(image[None], self.image[None]))
        return scores

    def tile(self, level: Level, method: str) -> Tile:
        name = {"blur": f"blur, sigma {level.sigma}", "one_step": "one step", "euler": "Euler steps"}[method]
        return Tile(level.estimates[method], f"{name}: {self.psnr[method][str(level.t)]:.1f}\u00a0dB")

    @property
    def comparison(self) -> Sheet:
        def tiles(level: Level) -> list[Tile]:
            methods = (self.tile(level, method) for method in level.estimates)
            return [Tile(self.image, "original"), Tile(level.noisy, "noisy"), *methods]

        return Sheet([Row(f"t = {level.t:g}", tiles(level)) for level in self.levels])

    def _repr_png_(self) -> bytes:
        return png(self.comparison.picture())

    def error_map(self, level: Level) -> Tensor:
        """The one-step estimate's RMS error at each pixel, from black for 0 to yellow for `LARGEST_ERROR`."""
        return _heat((level.one_step - self.image).square().mean(0).sqrt())

    @property
    def updates(self) -> Sheet:
        """(1 - t) v beside x1 - x, all on one scale with 0 at mid grey, and the size of their difference."""
        pairs = [(level.one_step - level.noisy, self.image - level.noisy) for level in self.levels]
        scale = max(float(update.abs().max()) for pair in pairs for update in pair) or 1.0
        height, width = self.image.shape[1:]
        legend = Tile(
            _heat(torch.linspace(0, LARGEST_ERROR, width).expand(height, -1)),
            f"errors from 0 to {LARGEST_ERROR}",
        )
        rows: list[Row] = []
        for level, (predicted, true) in zip(self.levels, pairs, strict=True):
            error = Tile(self.error_map(level), "RMS error")
            tiles = [
                Tile(predicted / scale, f"predicted, ±{scale:.1f}"),
                Tile(true / scale, f"true, ±{scale:.1f}"),
            ]
            rows.append(Row(f"t = {level.t:g}", [*tiles, error, *([] if rows else [legend])]))
        return Sheet(rows)

    @property
    def trajectories(self) -> Sheet:
        def tiles(level: Level) -> list[Tile]:
            return [
                Tile(level.noisy, f"t = {level.t:g}"),
                *(Tile(x, f"t = {t:.2f}") for x, t, _ in level.path),
            ]

        return Sheet([Row("", tiles(level)) for level in self.levels])


def _heat(errors: Tensor) -> Tensor:
    from matplotlib import colormaps

    colours = colormaps["magma"]((errors / LARGEST_ERROR).numpy())
    return 2 * torch.from_numpy(colours[..., :3]).float().movedim(-1, 0) - 1
