"""From a source to its pixels, splits, class numbers and summary."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, compress, islice

import numpy as np

from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, Progress, ignore
from flowmatch.data.levels import ValueRange
from flowmatch.data.scanning import Tally, scan
from flowmatch.data.sizes import Target
from flowmatch.data.source import Chunk, Part, Source, SplitName
from flowmatch.data.summary import DataSummary, Shapes

HELD_OUT_ONE_IN = 20

_THUMBNAILS = Target((8, 8), 3)
_GLANCED_IMAGES = 16


@dataclass(frozen=True)
class Index:
    """Where each split's images lie among the decoded ones."""

    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray  # Of every decoded image.
    fingerprint: str


class Assembler:
    """Reads the images of `source` as often as asked."""

    def __init__(self, name: str, source: Source, notes: list[str], value_range: ValueRange | None) -> None:
        self.name, self.source, self.notes, self.value_range = name, source, notes, value_range
        parts = [part for part in self.source.parts if part.count]
        self.train = _first_present(parts, "train", "validation", "test", "other")
        if not self.train:
            raise UserError(f"{name} holds no images. Give a set with at least one.")
        rest = [part for part in parts if part.split != self.train[0].split]
        self.test = _first_present(rest, "test", "validation")
        self.count = sum(part.count for part in self.train + self.test)
        self.unused = sum(part.count for part in parts) - self.count
        if self.unused:
            self.notes.append(f"Left out {self.unused:,} images outside the training and held-out splits.")

    def glance(self) -> Shapes:
        """The shapes of the first few images, which usually foretell those of the whole set."""
        for chunk in islice(self.train[0].chunks(), 1):
            tally = self._tally([chunk[:_GLANCED_IMAGES]], _THUMBNAILS, None, ignore)
            if tally.sizes:
                return Shapes.of(tally.sizes, tally.channels)
        return Shapes.of({(1, 1): 1}, 1)

    def describe(self, observe: Observer) -> DataSummary:
        """Decode every image to find the damaged ones, and keep no pixels."""
        return self.assemble(_THUMBNAILS, None, observe)[0]

    def assemble(
        self, target: Target, write: Callable[[np.ndarray], object] | None, observe: Observer
    ) -> tuple[DataSummary, Index]:
        """Decode every image, and hand the readable ones to `write` in the source's order."""
        chunks = chain.from_iterable(part.chunks() for part in self.train + self.test)
        tally = self._tally(chunks, target, write, observe)
        offered = sum(tally.readable[: sum(part.count for part in self.train)])
        if not offered:
            first = tally.problems[0]
            raise UserError(
                f"No training image in {self.name} can be read; for one, {first.name} is {first.reason}. "
                "Replace the files with whole copies."
            )
        train, test = self._split(tally, offered)
        classes, labels = self._number_classes(tally, offered)

        order = np.concatenate([train, test])
        digest = hashlib.sha256(json.dumps([target.channels, target.size, len(train), classes]).encode())
        digest.update(np.stack([np.array(tally.checksums)[order], labels[order]]).astype("<i8").tobytes())
        summary = DataSummary(
            **vars(Shapes.of(tally.sizes, tally.channels)),
            name=self.name,
            images=len(order) + self.unused,
            train=len(train),
            test=len(test),
            unused=self.unused,
            own_test_split=bool(self.test),
            classes=classes,
            images_per_class=dict(zip(classes, np.bincount(labels[labels >= 0]).tolist(), strict=True)),
            problems=tally.problems,
            notes=self.notes,
        )
        return summary, Index(train, test, labels, digest.hexdigest()[:32])

    def _tally(
        self,
        chunks: Iterable[Chunk],
        target: Target,
        write: Callable[[np.ndarray], object] | None,
        observe: Observer,
    ) -> Tally:
        total = Tally()
        with warnings.catch_warnings():
            # Pillow warns of odd metadata, without naming the file, in images that decode well.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            for levels, tally in scan(chunks, target, self.value_range, hashed=not self.test):
                if write:
                    write(levels)
                total.extend(tally)
                observe(Progress("Reading images", len(total.readable), self.count))
        return total

    def _split(self, tally: Tally, offered: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each split, given that the first `offered` are outside the source's own test split."""
        hashes = np.frombuffer(tally.hashes, ">u8")
        rows = (
            np.argsort(hashes, kind="stable")
            if self.source.sorted_by_class
            else np.arange(len(tally.checksums))
        )
        held_out = rows >= offered if self.test else hashes[rows] % HELD_OUT_ONE_IN == 0
        if held_out.all():
            held_out[:] = False
        return rows[~held_out], rows[held_out]

    def _number_classes(self, tally: Tally, offered: int) -> tuple[list[str], np.ndarray]:
        """Only labels on readable images outside the source's test split are classes that can be learned."""
        stored = chain.from_iterable(part.labels or [None] * part.count for part in self.train + self.test)
        labels = list(compress(stored, tally.readable))
        known = dict(enumerate(self.source.class_names))
        present = sorted(
            {label for label in labels[:offered] if label is not None}, key=lambda v: (type(v) is str, v)
        )
        names = {
            label: known.get(label, str(label)) if isinstance(label, int) else label for label in present
        }
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
        number_of: dict[object, int] = {label: numbers[name] for label, name in names.items()}
        return list(numbers), np.array([number_of.get(label, -1) for label in labels], np.int64)


def _first_present(parts: list[Part], *splits: SplitName) -> list[Part]:
    for split in splits:
        if found := [part for part in parts if part.split == split]:
            return found
    return []
