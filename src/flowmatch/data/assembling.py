"""From a source to its pixels, splits, class numbers and summary."""

import hashlib
import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain, compress, islice

import numpy as np

from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, Progress, ignore
from flowmatch.core.spelling import option
from flowmatch.data.levels import PixelFormat, Ranges
from flowmatch.data.reading import Rules
from flowmatch.data.scanning import Scanner, Tally
from flowmatch.data.sizes import Target
from flowmatch.data.source import Chunk, Part, Source, SplitName
from flowmatch.data.summary import DataSummary, Shapes

HELD_OUT_ONE_IN = 20

UNREADABLE = "unreadable"
UNUSED = "outside the training and held-out splits"
REPEATED = "test images that repeat a training image"

_GLANCED_IMAGES = 16
_SIXTEEN_BITS = 65535.0


@dataclass(frozen=True)
class Index:
    """Where each split's images lie among the decoded ones."""

    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray  # Of every decoded image.
    fingerprint: str


class Assembler:
    """Reads the images of `source` as often as asked."""

    def __init__(self, name: str, source: Source, ranges: Ranges, rules: Rules) -> None:
        self.name, self.source, self.ranges, self.rules = name, source, ranges, rules
        parts = [part for part in self.source.parts if part.count]
        self.train = _first_present(parts, "train", "validation", "test", "other")
        if not self.train:
            raise UserError(f"{name} holds no images. Give a set with at least one.")
        rest = [part for part in parts if part.split != self.train[0].split]
        self.test = _first_present(rest, "test", "validation")
        self.count = sum(part.count for part in self.train + self.test)
        self.unused = sum(part.count for part in parts) - self.count
        self._thumbnails = Target((8, 8), deep=False, rules=rules)

    def glance(self) -> Shapes:
        """The shapes of the first few images, which usually foretell those of the whole set."""
        for chunk in islice(self.train[0].chunks(), 1):
            tally = self._tally([chunk[:_GLANCED_IMAGES]], self._thumbnails, None, None, ignore)
            if tally.sizes:
                return self._shapes(tally)
        return Shapes.of({(1, 1): 1}, 1, PixelFormat())

    def describe(self, observe: Observer) -> DataSummary:
        """Decode every image to find the damaged ones, and keep no pixels."""
        return self.assemble(self._thumbnails, None, None, observe)[0]

    def assemble(
        self,
        target: Target,
        white: float | None,
        write: Callable[[np.ndarray], object] | None,
        observe: Observer,
    ) -> tuple[DataSummary, Index]:
        """Decode every image, and hand the readable ones to `write` in the source's order.

        `white` is that of 16-bit values for which no range is given.
        """
        chunks = chain.from_iterable(part.chunks() for part in self.train + self.test)
        tally = self._tally(chunks, target, white, write, observe)
        offered = sum(tally.readable[: sum(part.count for part in self.train)])
        if not offered:
            first = tally.problems[0]
            raise UserError(
                f"No training image in {self.name} can be read; for one, {first.name} is {first.reason}. "
                "Replace the files with whole copies."
            )
        classes, labels = self._number_classes(tally, offered)
        train, test = self._split(tally, offered, labels)

        order = np.concatenate([train, test])
        digest = hashlib.sha256(json.dumps([target.channels, target.size, len(train), classes]).encode())
        digest.update(np.stack([np.array(tally.checksums)[order], labels[order]]).astype("<i8").tobytes())
        used = labels[order]
        left_out = {UNREADABLE: len(tally.problems), UNUSED: self.unused, REPEATED: len(labels) - len(order)}
        shapes = self._shapes(tally)
        summary = DataSummary(
            **vars(shapes),
            name=self.name,
            images=len(order) + self.unused,
            train=len(train),
            test=len(test),
            unused=self.unused,
            own_test_split=bool(self.test),
            classes=classes,
            images_per_class=dict(zip(classes, np.bincount(used[used >= 0]).tolist(), strict=True)),
            problems=tally.problems,
            left_out=dict(Counter(self.source.left_out) + Counter(left_out)),
            notes=[*self.source.notes, *self._notes(PixelFormat(**shapes.pixel_format))],
        )
        return summary, Index(train, test, labels, digest.hexdigest()[:32])

    def _shapes(self, tally: Tally) -> Shapes:
        traits = tally.traits
        if self.rules == 1:  # Sixteen bits were always taken to be full, and alpha was never kept.
            traits = replace(traits, peak=_SIXTEEN_BITS, cutouts=0)
        alpha = traits.channels in (1, 3) and 2 * traits.cutouts > tally.sizes.total()
        return Shapes.of(
            tally.sizes, 4 if alpha else traits.channels, traits.pixel_format(self.ranges, alpha)
        )

    def _notes(self, found: PixelFormat) -> Iterable[str]:
        if self.unused:
            yield f"Left out {self.unused:,} images {UNUSED}."
        if found.dtype == "uint16" and found.white < _SIXTEEN_BITS and not self.ranges.given(np.dtype("u2")):
            yield (
                f"The 16-bit images hold {int(found.white).bit_length()}-bit values, so white is "
                f"{found.white:g}. {option('value_range')} sets another."
            )

    def _tally(
        self,
        chunks: Iterable[Chunk],
        target: Target,
        white: float | None,
        write: Callable[[np.ndarray], object] | None,
        observe: Observer,
    ) -> Tally:
        scanner = Scanner(
            target,
            replace(self.ranges, sixteen_bit_white=white or _SIXTEEN_BITS),
            hashed=not self.test or self.source.sorted_by_class,
            identified=bool(self.test) and self.rules > 1,
        )
        total = Tally()
        with warnings.catch_warnings():
            # Pillow warns of odd metadata, without naming the file, in images that decode well.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            for pixels, tally in scanner.scan(chunks):
                if write:
                    write(pixels)
                total.extend(tally)
                observe(Progress("Reading images", len(total.readable), self.count))
        return total

    def _split(self, tally: Tally, offered: int, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each split, given that the first `offered` are outside the source's own test split."""
        hashes, identities = (
            np.frombuffer(tally.hashes, ">u8").astype("u8"),
            np.frombuffer(tally.identities, "u8"),
        )
        rows = np.argsort(hashes, kind="stable") if self.source.sorted_by_class else np.arange(len(labels))
        held_out = np.arange(len(labels)) >= offered if self.test else hashes % HELD_OUT_ONE_IN == 0
        if held_out.all():
            held_out[:] = False
        if self.rules > 1 and self.test:
            rows = rows[~(held_out & np.isin(identities, identities[:offered]))[rows]]
        elif self.rules > 1:
            # A class that would have no training image keeps all of its images, and their copies follow.
            untrained = (labels >= 0) & ~np.isin(labels, labels[~held_out])
            held_out &= ~np.isin(hashes, hashes[untrained])
        return rows[~held_out[rows]], rows[held_out[rows]]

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
