"""What a set of images holds, whatever size it is decoded to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, repeat
from statistics import median_high
from typing import Any

from flowmatch.data.levels import PixelFormat

_SIZES_SHOWN = 5


@dataclass(frozen=True)
class Problem:
    """A file or row that is skipped, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Shapes:
    """The images' own channels, upright sizes and values, before any conversion."""

    channels: int  # With alpha, if most of the images are cut-outs.
    sizes: dict[str, int]  # The most common ones, as "HxW".
    distinct_sizes: int
    median_side: int  # Of each image's shorter side.
    pixel_format: dict[str, Any]  # A PixelFormat's fields, so that a summary is plain JSON.

    @staticmethod
    def of(counts: Mapping[tuple[int, int], int], channels: int, pixel_format: PixelFormat) -> "Shapes":
        common = Counter(counts).most_common(_SIZES_SHOWN)
        median = median_high(chain.from_iterable(repeat(min(size), count) for size, count in counts.items()))
        sizes = {f"{height}x{width}": count for (height, width), count in common}
        return Shapes(channels, sizes, len(counts), median, pixel_format.model_dump())


@dataclass(frozen=True)
class DataSummary(Shapes):
    """The facts that `flowmatch info DATA` shows. Counts leave out the problems and the repeats."""

    name: str
    images: int  # train + test + unused
    train: int
    test: int
    unused: int  # In further splits, such as a validation split beside a test split.
    own_test_split: bool
    classes: list[str]
    images_per_class: dict[str, int]  # Over train and test.
    problems: list[Problem]
    left_out: dict[str, int]  # For each reason, a number of files or images.
    notes: list[str]  # Sentences on the choices made in reading. They may hold `option` marks.
