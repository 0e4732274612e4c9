"""Decoded images on disk.

    data-v3/SOURCE/          one per path and way of reading it; holds the lock
        STATE/               one per state of the files; a new one replaces the others
            summary.json
            3x64x64-crop/    pixels.u8 or pixels.f32, and index.npz; written under another name, then renamed

So whatever exists is whole, and only writers need the lock.
"""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer
from flowmatch.core.files import PARTIAL_SUFFIX, user_path, write_atomically
from flowmatch.core.spelling import option
from flowmatch.data.assembling import Index
from flowmatch.data.listing import READ_ERRORS, File
from flowmatch.data.sizes import Fit
from flowmatch.data.summary import DataSummary, Problem

# Raise it with any change to the layout, or to the pixels, labels or splits that files give.
FORMAT_VERSION = 3
_FOLDER = f"data-v{FORMAT_VERSION}"

Shape = tuple[int, int, int]
Assemble = Callable[[Callable[[np.ndarray], object]], tuple[DataSummary, Index]]

_REMEDY = f"Set FLOWMATCH_CACHE to a writable folder with room, or choose a smaller {option('size')}."


def cache_root() -> Path:
    if folder := os.environ.get("FLOWMATCH_CACHE"):
        return user_path(folder)
    from platformdirs import user_cache_path

    return user_cache_path("flowmatch")


@dataclass(frozen=True)
class Entry:
    """One way in which a source is decoded."""

    shape: Shape
    fit: Fit
    deep: bool
    white: float | None  # Of 16-bit values.

    @property
    def name(self) -> str:
        depth = f"-deep{self.white or ''}" if self.deep else ""
        return f"{'x'.join(map(str, self.shape))}-{self.fit}{depth}"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.deep else np.uint8)

    @property
    def file(self) -> str:
        return "pixels.f32" if self.deep else "pixels.u8"

    def mapped(self, file: Path | IO[bytes], index: Index) -> tuple[np.ndarray, Index]:
        return np.asarray(np.memmap(file, self.dtype, "r", shape=(len(index.labels), *self.shape))), index

    def require_room(self, count: int, folder: Path) -> None:
        needed, free = count * math.prod(self.shape) * self.dtype.itemsize, shutil.disk_usage(folder).free
        if needed > free:
            raise UserError(
                f"{count:,} images of {self.shape[1]}x{self.shape[2]} need {needed / 1e9:,.1f} GB, "
                f"but {cache_root()} has {free / 1e9:,.1f} GB free. {_REMEDY}"
            )


class Cache:
    """The decoded copies of `files`, as they are now and as read with `options`."""

    def __init__(self, path: Path, options: object, files: list[File]) -> None:
        self.home = cache_root() / _FOLDER / cache_key([str(path.resolve()), options])
        self.folder = self.home / cache_key([(file.name, file.stamp) for file in files])

    def summary(self) -> DataSummary | None:
        try:
            fields = json.loads((self.folder / "summary.json").read_bytes())
        except (OSError, ValueError):
            return None
        return DataSummary(**fields | {"problems": [Problem(**problem) for problem in fields["problems"]]})

    def load(self, entry: Entry) -> tuple[np.ndarray, Index] | None:
        """The mapped pixels and their index, or None if they are missing or were damaged since."""
        try:
            with (self.folder / entry.name / "index.npz").open("rb") as file, np.load(file) as stored:
                index = Index(stored["train"], stored["test"], stored["labels"], str(stored["fingerprint"]))
            return entry.mapped(self.folder / entry.name / entry.file, index)
        except (*READ_ERRORS, KeyError):
            return None

    @contextmanager
    def locked(self, observe: Observer) -> Iterator[None]:
        """Become the only writer. The system frees the lock of a process that is killed."""
        from filelock import FileLock, Timeout

        with _writing(self.home):
            lock = FileLock(self.home / "lock")
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                observe(Notice("Waiting for another process that is reading the same images."))
                held = lock.acquire()
            with held:
                yield

    def store(self, entry: Entry, count: int, assemble: Assemble) -> DataSummary:
        """Keep the `count` or fewer images that `assemble` writes. The caller holds the lock."""
        self.discard(entry)
        for stale in [path for path in self.home.iterdir() if path.is_dir() and path != self.folder]:
            shutil.rmtree(stale, ignore_errors=True)
        entry.require_room(count, self.home)
        (partial := self.home / PARTIAL_SUFFIX).mkdir()
        try:
            with (partial / entry.file).open("wb") as file:
                summary, index = assemble(lambda pixels: file.write(pixels.data))
                file.flush()
                os.fsync(file.fileno())
            np.savez(partial / "index.npz", **vars(index))
            self.folder.mkdir(exist_ok=True)
            write_atomically(self.folder / "summary.json", json.dumps(asdict(summary)).encode())
            partial.rename(self.folder / entry.name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return summary

    def discard(self, entry: Entry) -> None:
        shutil.rmtree(self.folder / entry.name, ignore_errors=True)


class PassingCache:
    """As `Cache`, for images that cannot be recognised later.

    Its file has no name, so the system frees it when the pixels are dropped or the process is killed.
    """

    def __init__(self) -> None:
        self._summary: DataSummary | None = None
        self._entries: dict[Entry, tuple[np.ndarray, Index]] = {}

    def summary(self) -> DataSummary | None:
        return self._summary

    def load(self, entry: Entry) -> tuple[np.ndarray, Index] | None:
        return self._entries.get(entry)

    @contextmanager
    def locked(self, observe: Observer) -> Iterator[None]:
        with _writing(cache_root()):
            yield

    def store(self, entry: Entry, count: int, assemble: Assemble) -> DataSummary:
        entry.require_room(count, cache_root())
        with TemporaryFile(dir=cache_root()) as file:
            self._summary, index = assemble(lambda pixels: file.write(pixels.data))
            file.flush()
            self._entries[entry] = entry.mapped(file, index)
        return self._summary

    def discard(self, entry: Entry) -> None:
        del self._entries[entry]


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"Cannot write to {cache_root()}: {error.strerror or error}. {_REMEDY}") from error


def cache_key(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
