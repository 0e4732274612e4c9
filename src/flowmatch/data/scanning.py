"""Decoding a stream of chunks on every core, in order and in flat memory."""

import hashlib
import math
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from flowmatch.data.conforming import Numbers, conform_numbers
from flowmatch.data.decoding import UnreadableError, decode, identity_of, picture_formats
from flowmatch.data.levels import Ranges, Traits, are_deep, quantize
from flowmatch.data.limits import MAX_IMAGE_BYTES
from flowmatch.data.listing import READ_ERRORS, File
from flowmatch.data.sizes import Size, Target
from flowmatch.data.source import CHUNK_BYTES, Chunk, Rows
from flowmatch.data.summary import Problem

_MOST_THREADS = 16


class Levels(Rows):
    """Rows of 8-bit pictures, which no value range touches."""

    def __getitem__(self, rows: slice) -> "Levels":
        return Levels(self.name, self.values[rows])


@dataclass
class Tally:
    """What decoding learned about a run of images."""

    sizes: Counter[Size] = field(default_factory=Counter)
    traits: Traits = field(default_factory=Traits)
    problems: list[Problem] = field(default_factory=list)
    readable: bytearray = field(default_factory=bytearray)  # A flag per image.
    hashes: bytearray = field(default_factory=bytearray)  # 8 bytes per readable image, of its stored bytes.
    identities: bytearray = field(default_factory=bytearray)  # 8 bytes too, of its own pixels.
    checksums: list[int] = field(default_factory=list)  # One per readable image, of its decoded pixels.

    def extend(self, other: "Tally") -> None:
        self.sizes.update(other.sizes)
        self.traits += other.traits
        self.problems += other.problems
        self.readable += other.readable
        self.hashes += other.hashes
        self.identities += other.identities
        self.checksums += other.checksums


@dataclass(frozen=True)
class Scanner:
    """Decodes chunks to `target`. If that names no channels, it only takes their tally."""

    target: Target
    ranges: Ranges
    hashed: bool
    identified: bool

    def scan(self, chunks: Iterable[Chunk]) -> Iterator[tuple[np.ndarray, Tally]]:
        """The (B, C, H, W) pixels of each chunk's readable images, with their tally."""
        # Small files can decode to large images, so chunks are bounded by what comes out as well.
        step = max(1, 4 * CHUNK_BYTES // ((self.target.channels or 3) * math.prod(self.target.size or ())))
        pieces = (chunk[start : start + step] for chunk in chunks for start in range(0, len(chunk), step))
        return _map_ahead(self._decode, pieces)

    def _decode(self, chunk: Chunk) -> tuple[np.ndarray, Tally]:
        tally = Tally()
        pixels = self._rows(chunk, tally) if isinstance(chunk, Rows) else self._files(chunk, tally)
        pixels = np.ascontiguousarray(pixels)
        tally.checksums = list(map(zlib.crc32, pixels))
        return pixels, tally

    def _rows(self, rows: Rows, tally: Tally) -> np.ndarray:
        values = rows.values
        count, height, width, _ = values.shape
        numbers = Numbers.of(values, ranged=not isinstance(rows, Levels))
        dtype = values.dtype if numbers.ranged else None
        if self.target.rules == 1 and numbers.ranged:  # So any fourth channel was alpha.
            numbers = Numbers.of(quantize(values, self.ranges.of(values, rows.name)), ranged=False)
        pixels, traits = conform_numbers(numbers, self.target, self.ranges, rows.name)
        tally.traits = replace(traits, dtype=dtype)
        tally.sizes[height, width] = count
        tally.readable += b"\1" * count
        if self.hashed:
            tally.hashes += b"".join(_hash(row.tobytes()) for row in self._as_hashed(rows))
        if self.identified:
            tally.identities += b"".join(identity_of(row.tobytes(), row.shape) for row in values)
        return pixels

    def _as_hashed(self, rows: Rows) -> Iterable[np.ndarray]:
        """Floats that are only rescaled levels count as those levels, so they are split as those are."""
        if self.target.rules == 1 or rows.values.dtype.kind != "f":
            return rows.values
        value_range = self.ranges.of(rows.values, rows.name)
        deep = are_deep(rows.values, value_range)
        return (row if deep[index] else quantize(row, value_range) for index, row in enumerate(rows.values))

    def _files(self, files: list[File], tally: Tally) -> np.ndarray:
        images = []
        for file in files:
            try:
                content = _content(file)
                decoded = decode(content, self.target, self.ranges, file.name, self.identified)
            except UnreadableError as error:
                tally.problems.append(Problem(file.name, str(error)))
                tally.readable.append(False)
            else:
                images.append(decoded.pixels if self.target.channels else decoded.pixels[:1])
                tally.sizes[decoded.size] += 1
                tally.traits += decoded.traits
                tally.readable.append(True)
                tally.hashes += _hash(content) if self.hashed else b""
                tally.identities += decoded.identity
        return np.array(images)


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def _content(file: File) -> bytes:
    if file.size > MAX_IMAGE_BYTES:
        raise UnreadableError(f"larger than the limit of {MAX_IMAGE_BYTES // 2**30} GiB")
    try:
        with file.open() as stream:
            content = stream.read(file.size)
    except READ_ERRORS as error:
        # A zip's refusal of an encrypted member would otherwise print the whole of its record.
        cause = (
            "it needs a password" if "encrypted" in str(error) else getattr(error, "strerror", None) or error
        )
        raise UnreadableError(f"unreadable ({cause})") from error
    if not content:
        raise UnreadableError("empty")
    return content


def _map_ahead(
    function: Callable[[Chunk], tuple[np.ndarray, Tally]], chunks: Iterable[Chunk]
) -> Iterator[tuple[np.ndarray, Tally]]:
    """Like Executor.map, which would read every chunk before it gave the first result.

    Pillow decodes outside the interpreter's lock. Threads, unlike processes, need no main guard in a
    user's script and cannot outlive a killed parent.
    """
    from loky import cpu_count  # It respects affinity and a container's quota.

    threads = min(cpu_count(), _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[tuple[np.ndarray, Tally]]] = deque()
    try:
        for chunk in chunks:
            if not isinstance(chunk, Rows):
                picture_formats()  # Registers plugins, which threads must not race to do.
            pending.append(pool.submit(function, chunk))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
