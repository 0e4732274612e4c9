"""Whether samples are copies of training images."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowmatch.data import Split

_THUMBNAIL_SIDE = 16
_LEAST_CONTRAST = 0.02  # Fainter patterns are not stretched, or noise would be all that is compared.
_UNRELATED = math.sqrt(2)  # The distance between thumbnails that are not correlated.
_NEIGHBOURS = 4
_BURST_RADII = (0.1, 0.2, 0.4, 0.52, 0.64)  # As shares of the typical distance between training images.
_LEAST_TYPICAL_DISTANCE = 0.625  # A set that varies less may be a single burst.
# Widening a burst's radius by the margin multiplies its images by less than the growth.
_BURST_MARGIN, _BURST_GROWTH = 1.2, 1.25
_STRICTEST_LIMIT, _USUAL_LIMIT, _LOOSEST_LIMIT = 0.4, 0.5, 0.6
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 20, 200
_FALSE_ALARMS = 0.01
_VALUES_PER_BATCH = 2**21


class Neighbours(NamedTuple):
    """For each query, the rows of its nearest references and their RMS distances, nearest first."""

    rows: Tensor
    distances: Tensor


def nearest(queries: Tensor, references: Iterable[Tensor], count: int = 8) -> Neighbours:
    """Search batches of `references` exhaustively, holding one at a time."""
    rows = torch.empty(len(queries), 0, dtype=torch.long)
    distances = torch.empty(len(queries), 0)
    seen = 0
    for batch in references:
        found = _rms_distances(queries, batch)
        rows = torch.cat([rows, torch.arange(seen, seen + len(batch)).expand(len(queries), -1)], 1)
        distances, best = torch.cat([distances, found], 1).topk(min(count, rows.shape[1]), largest=False)
        rows = rows.gather(1, best)
        seen += len(batch)
    return Neighbours(rows, distances)


class Match(NamedTuple):
    """The training image that an image is most like."""

    row: int
    mirrored: bool
    ratio: float
    """The distance to it over that to other pictures: near 0 for a copy, and near 1 for a new image."""


@dataclass(frozen=True)
class Verdict:
    """What a check of a model's samples found."""

    samples: int
    copies: int
    classes: int
    """How many were sampled."""
    copied_classes: tuple[str, ...]
    """Those whose further samples were copies too."""
    previews_are_new: bool

    @property
    def copying(self) -> bool:
        return self.copies >= 0.1 * self.samples or bool(self.copied_classes)


class CopyFinder:
    """Compares images with the `rows` of a training split, and under `mirror` with their reflections.

    The ratio of distances is from Diffusion Probabilistic Models Generalize when They Fail to Memorize
    (Yoon et al., 2023). They divide by the distance to the second-nearest image, which a burst of
    near-identical frames would defeat. Here a burst counts as one picture.
    """

    def __init__(
        self,
        training: Split,
        rows: np.ndarray,
        held_out: Split,
        mirror: bool,
        crops: Iterable[tuple[np.ndarray, Tensor]] = (),
    ) -> None:
        """`rows` are sorted. Each of `crops` is some of them, and a cropped view of each."""
        self._training, self._rows, self._mirror = training, rows, mirror
        self._thumbnails = torch.cat([_thumbnails(batch).half() for batch in _in_batches(training, rows)])
        self._crops = [(torch.from_numpy(rows.searchsorted(of)), _thumbnails(images)) for of, images in crops]
        some = self._thumbnails[:: max(1, len(rows) // 1000)].float()
        typical_distance = float((2 * some.var(0, correction=0).mean()).sqrt())
        self._radii = [share * max(typical_distance, _LEAST_TYPICAL_DISTANCE) for share in _BURST_RADII]

        # Held-out images show how near a new image comes, unless they are frames of a training burst.
        matches = self.match(_in_batches(held_out, held_out.spread(_MOST_HELD_OUT)))
        ratios = [match.ratio for match in matches if match.ratio >= _STRICTEST_LIMIT]
        self.calibrated_on = len(ratios) if len(ratios) >= _FEWEST_HELD_OUT else 0
        self.limit = _USUAL_LIMIT
        if self.calibrated_on:
            self.limit = min(float(np.quantile(ratios, _FALSE_ALARMS)), _LOOSEST_LIMIT)

    def match(self, batches: Iterable[Tensor]) -> list[Match]:
        """One for each image of the batches (B, C, H, W)."""
        small = [_thumbnails(batch) for batch in batches]
        return [each for part in torch.cat(small).split(64) for each in self._match(part)] if small else []

    def is_copy(self, match: Match) -> bool:
        return match.ratio < self.limit

    def original(self, match: Match) -> Tensor:
        (image,) = self._training.images(np.array([match.row]))
        return image.flip(-1) if match.mirrored else image

    def _match(self, queries: Tensor) -> Iterable[Match]:
        distances = self._to_any_view(queries)
        mirrored = torch.zeros(len(queries), dtype=torch.bool)
        if self._mirror:
            reflected = self._to_any_view(queries.flip(-1))
            mirrored = reflected.amin(1) < distances.amin(1)
            distances = torch.where(mirrored[:, None], reflected, distances)
        closest, found = distances.min(1)

        # A burst has few images just outside it. A crowd of look-alikes, such as handwritten ones, has many.
        around = self._distances(self._thumbnails[found].float())
        in_crowd = distances.kthvalue(min(_NEIGHBOURS, len(self._rows))).values
        others = torch.full_like(closest, 1e-3)
        for radius in self._radii:
            inside = around < radius
            is_burst = (around < _BURST_MARGIN * radius).sum(1) < _BURST_GROWTH * inside.sum(1)
            past_burst = distances.masked_fill(inside, _UNRELATED).amin(1)
            others = others.maximum(torch.where(is_burst, past_burst, in_crowd))
        ratios = closest / others
        return map(Match, self._rows[found.numpy()].tolist(), mirrored.tolist(), ratios.tolist())

    def _to_any_view(self, queries: Tensor) -> Tensor:
        distances = self._distances(queries)
        for owners, crops in self._crops:
            to_crops = _rms_distances(queries, crops)
            distances.scatter_reduce_(1, owners.expand_as(to_crops), to_crops, "amin")
        return distances

    def _distances(self, queries: Tensor) -> Tensor:
        return torch.cat([_rms_distances(queries, part.float()) for part in self._thumbnails.split(2048)], 1)


def _thumbnails(images: Tensor) -> Tensor:
    """Small, and of one brightness and contrast, so that a blurred or faded copy still matches."""
    size = [min(side, _THUMBNAIL_SIDE) for side in images.shape[-2:]]
    small = torch.nn.functional.interpolate(images, size, mode="area")
    contrast, brightness = torch.std_mean(small, (1, 2, 3), correction=0, keepdim=True)
    return (small - brightness) / contrast.clamp(min=_LEAST_CONTRAST)


def _rms_distances(queries: Tensor, references: Tensor) -> Tensor:
    return torch.cdist(queries.flatten(1), references.flatten(1)) / math.sqrt(queries[0].numel())


def _in_batches(split: Split, rows: np.ndarray) -> Iterable[Tensor]:
    size = max(1, _VALUES_PER_BATCH // math.prod(split.pixels.shape[1:]))
    return (split.images(rows[start : start + size]) for start in range(0, len(rows), size))
