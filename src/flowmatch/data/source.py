"""What every format turns its files into."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from flowmatch.core.errors import UserError
from flowmatch.core.spelling import option
from flowmatch.data.listing import File
from flowmatch.data.reading import Reading

CHUNK_BYTES = 2**22
CHUNK_IMAGES = 256
IMAGE_KEYS = ("image", "img")
LABEL_KEYS = ("label", "labels", "fine_label", "class", "category", "target")
"""The names of columns, and the keys of items."""

USED = "used"

SplitName = Literal["train", "validation", "test", "other"]
Label = int | str | None


@dataclass(frozen=True)
class Rows:
    """Images that are already numbers."""

    name: str
    values: np.ndarray  # (B, H, W, C)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Rows":
        return Rows(self.name, self.values[rows])


Chunk = list[File] | Rows


@dataclass(frozen=True)
class Part:
    """Images of one split, which `chunks` reads in order and in pieces of about CHUNK_BYTES."""

    split: SplitName
    count: int
    chunks: Callable[[], Iterator[Chunk]]
    labels: Sequence[Label] | None = None


@dataclass(frozen=True)
class Source:
    parts: list[Part]
    class_names: Sequence[str] = ()  # Of the labels 0, 1, 2...
    sorted_by_class: bool = False  # Then the order says nothing, and the first N would be a poor sample.
    left_out: Mapping[str, int] = field(default_factory=dict)  # For each reason, a number of files.
    notes: Sequence[str] = ()  # Sentences on the choices that were made in reading it.
    fates: Mapping[str, str] = field(default_factory=dict)
    """By name, the files that a format used for labels (USED) or passed over (the reason)."""


_SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_WORDS)})(?:_?set)?(?![a-z])", re.IGNORECASE | re.ASCII)


def split_of(name: str, default: SplitName = "train") -> SplitName:
    """The split that the last such word in a name stands for: "x_test.npy", "data/val-0001.parquet"."""
    words = SPLIT_WORD.findall(name)
    return _SPLIT_WORDS[words[-1].lower()] if words else default


def refuse_labels(reading: Reading, cause: str) -> None:
    """For a source that offers no choice of labels."""
    if reading.labels is not None:
        raise UserError(f"{option('labels', reading.labels)} has nothing to choose: {cause}. Leave it out.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def as_labels(values: Sequence[object], name: str) -> list[Label]:
    """Class numbers or names. Negative numbers, NaN and empty names mean that an image has no class."""

    def label(value: object) -> Label:
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        if value is None or isinstance(value, str):
            return value or None
        if isinstance(value, int | float) and not value % 1 > 0:
            return int(value) if 0 <= value < 2**63 else None
        raise UserError(
            f"{name} has the label {value!r}, which is neither a whole number nor a name. "
            f"Use {option('classes', False)} to ignore the labels."
        )

    labels = {value: label(value) for value in set(values)}
    return [labels[value] for value in values]
