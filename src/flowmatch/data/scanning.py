"""Decoding a stream of chunks on every core, in order and in flat memory."""

import hashlib
import io
import math
import os
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from flowmatch.data.decoding import UnreadableError, conform_levels, decode, picture_formats
from flowmatch.data.levels import ValueRange, quantize
from flowmatch.data.limits import MAX_IMAGE_BYTES
from flowmatch.data.listing import READ_ERRORS, File
from flowmatch.data.sizes import Size, Target
from flowmatch.data.source import CHUNK_BYTES, Chunk, Rows
from flowmatch.data.summary import Problem

_MOST_THREADS = 16


@dataclass
class Tally:
    """What decoding learned about a run of images."""

    sizes: Counter[Size] = field(default_factory=Counter)
    channels: int = 1
    problems: list[Problem] = field(default_factory=list)
    readable: bytearray = field(default_factory=bytearray)  # A flag per image.
    hashes: bytearray = field(default_factory=bytearray)  # 8 bytes per readable image, of its stored bytes.
    checksums: list[int] = field(default_factory=list)  # One per readable image, of its decoded pixels.

    def extend(self, other: "Tally") -> None:
        self.sizes.update(other.sizes)
        self.channels = max(self.channels, other.channels)
        self.problems += other.problems
        self.readable += other.readable
        self.hashes += other.hashes
        self.checksums += other.checksums


def scan(
    chunks: Iterable[Chunk], target: Target, value_range: ValueRange | None, hashed: bool
) -> Iterator[tuple[np.ndarray, Tally]]:
    """The (B, C, H, W) levels of each chunk's readable images, with their tally. Hashes are optional."""

    def decode_chunk(chunk: Chunk) -> tuple[np.ndarray, Tally]:
        tally = Tally()
        if isinstance(chunk, Rows):
            levels = _decode_rows(chunk, target, value_range, tally)
            if hashed:
                tally.hashes += b"".join(_hash(row.tobytes()) for row in chunk.values)
        else:
            levels = _decode_files(chunk, target, value_range, tally)
        levels = np.ascontiguousarray(levels)
        tally.checksums = list(map(zlib.crc32, levels))
        return levels, tally

    # Small files can decode to large images, so chunks are bounded by what comes out as well.
    step = max(1, 4 * CHUNK_BYTES // ((target.channels or 3) * math.prod(target.size or ())))
    pieces = (chunk[start : start + step] for chunk in chunks for start in range(0, len(chunk), step))
    return _map_ahead(decode_chunk, pieces)


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def _decode_rows(rows: Rows, target: Target, value_range: ValueRange | None, tally: Tally) -> np.ndarray:
    levels = quantize(rows.values, value_range, rows.name)
    count, height, width, channels = levels.shape
    tally.sizes[height, width] = count
    tally.channels = min(channels, 3)
    tally.readable += b"\1" * count
    if (target.size, target.channels) == ((height, width), channels):
        return levels.transpose(0, 3, 1, 2)
    return np.stack([conform_levels(row, target) for row in levels])


def _decode_files(
    files: list[File], target: Target, value_range: ValueRange | None, tally: Tally
) -> np.ndarray:
    images = []
    for file in files:
        try:
            content = _content(file)
            decoded = decode(io.BytesIO(content), target, value_range, file.name)
        except UnreadableError as error:
            tally.problems.append(Problem(file.name, str(error)))
            tally.readable.append(False)
        else:
            images.append(decoded.levels)
            tally.sizes[decoded.size] += 1
            tally.channels = max(tally.channels, decoded.channels)
            tally.readable.append(True)
            tally.hashes += _hash(content)
    return np.array(images, np.uint8)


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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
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
