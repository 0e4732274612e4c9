"""Decoded images, ready for training and scoring."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.pixels import from_levels
from flowmatch.core.randomness import stream
from flowmatch.data.levels import PixelFormat
from flowmatch.data.summary import Problem

if TYPE_CHECKING:
    from flowmatch.data.synthetic import Generator


@dataclass(frozen=True, eq=False)
class Split:
    """Chosen rows of an (M, C, H, W) array of uint8 levels, or of float values used as they are."""

    pixels: np.ndarray
    rows: np.ndarray  # (N,) positions in `pixels`
    labels: np.ndarray  # (N,) int64 class index, -1 for an image without a class

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def order(self) -> np.ndarray:
        """A fixed shuffle of its indices."""
        return stream(0, "spread").permutation(len(self))

    @property
    def cache_folder(self) -> Path | None:
        """Where its pixels lie on disk, if they outlast the process."""
        mapped = self.pixels.base
        return Path(mapped.filename).parent if isinstance(mapped, np.memmap) and mapped.filename else None

    def spread(self, count: int) -> np.ndarray:
        """The indices of a fixed random choice of up to `count`: the first images may all share a class."""
        return np.sort(self.order[:count])

    def images(self, indices: np.ndarray | slice) -> Tensor:
        """The images at `indices`, as (B, C, H, W) float32 in [-1, 1]."""
        batch = torch.from_numpy(self.pixels.take(self.rows[indices], axis=0))
        return from_levels(batch) if batch.dtype == torch.uint8 else batch.float()


@dataclass(frozen=True)
class ImageSet:
    """Images of one shape, in a training split that is never empty and a held-out split that may be."""

    name: str  # Never a full path: it goes into model files that people share.
    train: Split
    test: Split
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # (C, H, W)
    fingerprint: str  # Of pixels, labels, splits and class names; not of file names or times.
    problems: tuple[Problem, ...] = ()
    kept_size: bool = True  # Whether every image had this size already.
    own_channels: int | None = None  # Before any conversion.
    generator: "Generator | None" = None  # What is known exactly about generated data.
    pixel_format: PixelFormat = field(default_factory=PixelFormat)

    @property
    def in_range(self) -> bool:
        """Whether every value lies in [-1, 1], as those of pictures do."""
        return self.generator is None or self.generator.in_range

    def limited(self, count: int | None) -> "ImageSet":
        """With only `count` training images, a fixed random choice that any larger count includes."""
        if count is None:
            return self
        if count > len(self.train):
            raise UserError(f"{self.name} has only {len(self.train):,} training images, not {count:,}.")
        kept = self.train.spread(count)
        return replace(self, train=Split(self.train.pixels, self.train.rows[kept], self.train.labels[kept]))

    def everything(self) -> Split:
        """Both splits as one, in the order in which they are stored."""
        rows, labels = (
            np.concatenate([getattr(self.train, name), getattr(self.test, name)])
            for name in ("rows", "labels")
        )
        order = rows.argsort()
        return Split(self.train.pixels, rows[order], labels[order])
