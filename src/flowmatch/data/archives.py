"""The members of zip and tar files. Their names never become paths on disk."""

import io
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from threading import Lock
from typing import IO, Any

from flowmatch.core.errors import UserError
from flowmatch.data.cache import cache_root
from flowmatch.data.limits import MAX_UNPACKED_BYTES
from flowmatch.data.listing import File, is_hidden, readable_name, reported

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)$", re.IGNORECASE)

_UTF8_FLAG = 0x800
_NUMBERED = re.compile(r"(.*?)[-_. ]?(\d+)(-of-\d+)?")
_SHARD_WORD = re.compile(r"(part|shard|batch|chunk|data|images|train|val|test)$", re.IGNORECASE)
_CLASS_WORD = re.compile(r"class|label|category", re.IGNORECASE)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def unpacked(archives: list[File], stack: ExitStack) -> list[File]:
    """The members of all `archives`. Of several, each is a folder; a shard's folder keeps its suffix."""
    stems = [ARCHIVE_SUFFIX.sub("", file.name) for file in archives]
    shards = shards_among(stems)
    spool, members = _Spool(stack), []
    for file, stem in zip(archives, stems, strict=True):
        prefix = "" if len(archives) == 1 else f"{file.name if stem in shards else stem}/"
        members += list_zip(file, stack, prefix) if file.suffix == ".zip" else _list_tar(file, spool, prefix)
    return members


def shards_among(names: Iterable[str]) -> set[str]:
    """00000 and part-1 are shards, while 7, class001 and n01440764 are classes."""
    numbered = {name: match for name in names if (match := _NUMBERED.fullmatch(name))}
    series = {
        match[1]
        for match in numbered.values()
        if (len(match[2]) > 2 and int(match[2]) < 2 and not _CLASS_WORD.search(match[1]))
        or _SHARD_WORD.search(match[1])
    }
    return {name for name, match in numbered.items() if match[1] in series}


def series_of(folder: str) -> str | None:
    """If `unpacked` made this folder for a shard, its name without the number: "train" for train-003.tar."""
    stem = ARCHIVE_SUFFIX.sub("", folder)
    return match[1] if stem != folder and (match := _NUMBERED.fullmatch(stem)) else None


def with_arrays_open(files: list[File], stack: ExitStack) -> list[File]:
    """Each .npz becomes a folder of its arrays."""
    return [
        member
        for file in files
        for member in (list_zip(file, stack, file.name + "/") if file.suffix == ".npz" else [file])
    ]


def list_zip(archive: File, stack: ExitStack, prefix: str) -> list[File]:
    """The visible members, open until `stack` closes."""
    with reported(archive):
        # A set may have more .npz files than a process may keep open, and small ones are quick to reopen.
        brief = archive.suffix == ".npz" and archive.size < 2**24
        with ExitStack() as passing:
            opened = zipfile.ZipFile((passing if brief else stack).enter_context(archive.open()))
    _check_size(archive, sum(member.file_size for member in opened.infolist()))
    members: list[tuple[bytes | str, int, Opener]] = [
        (
            # macOS and Linux write UTF-8 names without the flag that says so.
            member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8_FLAG else "cp437"),
            member.file_size,
            partial(_reopened, archive, member) if brief else partial(opened.open, member),
        )
        for member in opened.infolist()
    ]
    return _visible(members, prefix)


@contextmanager
def _reopened(archive: File, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with archive.open() as stream, zipfile.ZipFile(stream) as opened, opened.open(member) as content:
        yield content


def _list_tar(archive: File, spool: "_Spool", prefix: str) -> list[File]:
    found: dict[str, tuple[int, Opener]] = {}
    total = 0
    with reported(archive), archive.open() as stream, tarfile.open(fileobj=stream, encoding="utf-8") as tar:
        packed = tar.fileobj is not stream
        for member in tar:
            _check_size(archive, total := total + member.size)
            if member.islnk() and member.linkname in found:
                found[member.name] = found[member.linkname]
            elif member.issym() or member.islnk():
                found[member.name] = 0, _link
            elif member.isfile() and (packed or member.issparse()):
                found[member.name] = member.size, spool.keep(tar, member)
            elif member.isfile():
                opener = partial(_window, archive.open, nullcontext(), member.offset_data, member.size)
                found[member.name] = member.size, opener
        # tarfile takes a cut-off or damaged header for the end.
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut off or damaged")
        while packed and tar.fileobj.read(2**20):  # The checksum is checked only at the very end.
            pass
    return _visible([(name, *entry) for name, entry in found.items()], prefix)


def _link() -> IO[bytes]:
    raise OSError("it is a link inside an archive")


def _visible(members: list[tuple[bytes | str, int, Opener]], prefix: str) -> list[File]:
    files = []
    for raw, size, opener in members:
        path = readable_name(raw.replace(b"\\", b"/") if isinstance(raw, bytes) else raw)
        names = [name for name in path.split("/") if name not in ("", ".")]
        if names and not path.endswith("/") and not any(map(is_hidden, names)):
            files.append(File(prefix + "/".join(names), size, opener, archived=True))
    return sorted(files, key=lambda file: file.name)


def _check_size(archive: File, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise UserError(
            f"{archive.name} unpacks past the limit of {MAX_UNPACKED_BYTES // 2**40} TiB. Use a part of it."
        )


class _Spool:
    """A nameless file in the cache for the members of compressed tars, which can only be read in order."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._lock = stack, Lock()
        self._file: IO[bytes] | None = None

    def keep(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Opener:
        if self._file is None:
            cache_root().mkdir(parents=True, exist_ok=True)
            self._file = self._stack.enter_context(tempfile.TemporaryFile(dir=cache_root()))  # noqa: SIM115
        if member.size > shutil.disk_usage(cache_root()).free:
            raise UserError(
                f"{cache_root()} has no room to unpack {readable_name(member.name)}. "
                "Set FLOWMATCH_CACHE to a folder with room, or unpack the archive yourself."
            )
        start, content = self._file.seek(0, io.SEEK_END), tar.extractfile(member)
        assert content is not None
        shutil.copyfileobj(content, self._file)
        shared = self._file
        return partial(_window, lambda: nullcontext(shared), self._lock, start, member.size)


@contextmanager
def _window(opener: Opener, lock: AbstractContextManager[Any], start: int, size: int) -> Iterator[IO[bytes]]:
    with opener() as stream, io.BufferedReader(_Window(stream, lock, start, size)) as window:
        yield window


class _Window(io.RawIOBase):
    """A stretch of a stream as a file of its own. Threads that share the stream share the lock."""

    def __init__(self, stream: IO[bytes], lock: AbstractContextManager[Any], start: int, size: int) -> None:
        self._stream, self._lock, self._start, self._size, self._at = stream, lock, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._stream.seek(self._start + self._at)
            content = self._stream.read(max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)
