"""Decoded images on disk.

    data-v2/SOURCE/          one per path and way of reading it; holds the lock
        STATE/               one per state of the files; a new one replaces the others
            summary.json
            3x64x64-crop/    pixels.u8 and index.npz; written under another name, then renamed

So whatever exists is whole, and only writers need the lock.
"""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from uuid import uuid4

import numpy as np

from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer
from flowmatch.core.files import PARTIAL_SUFFIX, user_path, write_atomically
from flowmatch.data.assembling import Index
from flowmatch.data.listing import READ_ERRORS, File
from flowmatch.data.sizes import Fit
from flowmatch.data.summary import DataSummary, Problem

# Raise it with any change to the layout, or to the pixels, labels or splits that files give.
FORMAT_VERSION = 2
_FOLDER = f"data-v{FORMAT_VERSION}"

Shape = tuple[int, int, int]
Write = Callable[[np.ndarray], object]

_REMEDY = "Set FLOWMATCH_CACHE to a writable folder with room, or choose a smaller --size."


def cache_root() -> Path:
    if folder := os.environ.get("FLOWMATCH_CACHE"):
        return user_path(folder)
    from platformdirs import user_cache_path

    return user_cache_path("flowmatch")


class Cache:
    """The decoded copies of one source, in `home`, as it is in one `state`."""

    def __init__(self, home: Path, state: str) -> None:
        self.home, self.folder = home, home / state

    @staticmethod
    def of(path: Path, options: object, files: list[File]) -> "Cache":
        """That of `files`, as they are now and as read with `options`."""
        home = cache_root() / _FOLDER / cache_key([str(path.resolve()), options])
        return Cache(home, cache_key([(file.name, file.stamp) for file in files]))

    @staticmethod
    @contextmanager
    def passing() -> Iterator["Cache"]:
        """One for images that cannot be recognised later. What is mapped from it outlives its files."""
        home = cache_root() / _FOLDER / f"passing-{uuid4().hex}"
        try:
            yield Cache(home, "only")
        finally:
            shutil.rmtree(home, ignore_errors=True)

    def summary(self) -> DataSummary | None:
        try:
            fields = json.loads((self.folder / "summary.json").read_bytes())
        except (OSError, ValueError):
            return None
        return DataSummary(**fields | {"problems": [Problem(**problem) for problem in fields["problems"]]})

    def load(self, shape: Shape, fit: Fit) -> tuple[np.ndarray, Index] | None:
        """The mapped pixels and their index, or None if they are missing or were damaged since."""
        entry = self._entry(shape, fit)
        try:
            with (entry / "index.npz").open("rb") as file, np.load(file) as stored:
                index = Index(stored["train"], stored["test"], stored["labels"], str(stored["fingerprint"]))
            pixels = np.memmap(entry / "pixels.u8", np.uint8, "r", shape=(len(index.labels), *shape))
        except (*READ_ERRORS, KeyError):
            return None
        return np.asarray(pixels), index

    @contextmanager
    def locked(self, observe: Observer) -> Iterator[None]:
        """Become the only writer. The system frees the lock of a process that is killed."""
        from filelock import FileLock, Timeout

        try:
            self.home.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.home / "lock")
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                observe(Notice("Waiting for another process that is reading the same images."))
                held = lock.acquire()
            with held:
                yield
        except OSError as error:
            raise UserError(
                f"Cannot write to {cache_root()}: {error.strerror or error}. {_REMEDY}"
            ) from error

    def store(
        self, shape: Shape, fit: Fit, count: int, assemble: Callable[[Write], tuple[DataSummary, Index]]
    ) -> DataSummary:
        """Keep the `count` or fewer images that `assemble` writes. The caller holds the lock."""
        entry, partial = self._entry(shape, fit), self.home / PARTIAL_SUFFIX
        for stale in [
            entry,
            *(path for path in self.home.iterdir() if path.is_dir() and path != self.folder),
        ]:
            shutil.rmtree(stale, ignore_errors=True)
        needed, free = count * math.prod(shape), shutil.disk_usage(self.home).free
        if needed > free:
            raise UserError(
                f"{count:,} images of {shape[1]}x{shape[2]} need {needed / 1e9:,.1f} GB, "
                f"but {cache_root()} has {free / 1e9:,.1f} GB free. {_REMEDY}"
            )
        partial.mkdir()
        try:
            with (partial / "pixels.u8").open("wb") as file:
                summary, index = assemble(lambda levels: file.write(levels.data))
                file.flush()
                os.fsync(file.fileno())
            np.savez(partial / "index.npz", **vars(index))
            self.folder.mkdir(exist_ok=True)
            write_atomically(self.folder / "summary.json", json.dumps(asdict(summary)).encode())
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return summary

    def discard(self, shape: Shape, fit: Fit) -> None:
        shutil.rmtree(self._entry(shape, fit), ignore_errors=True)

    def _entry(self, shape: Shape, fit: Fit) -> Path:
        return self.folder / f"{'x'.join(map(str, shape))}-{fit}"


def cache_key(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
