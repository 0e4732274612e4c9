"""The files of a folder or an archive, named and ordered alike on every system."""

import os
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from flowmatch.core.errors import UserError
from flowmatch.core.files import METRICS_FILE, RESULTS_MARKER
from flowmatch.data.limits import MAX_UNPACKED_BYTES

# zipfile raises RuntimeError for passwords and unknown compression, and ValueError for damaged names.
READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)

_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_MARKERS = (METRICS_FILE, RESULTS_MARKER)
_UTF8_FLAG = 0x800


@dataclass(frozen=True, slots=True)
class File:
    name: str  # Relative, with "/" between folders.
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    stamp: str = ""  # Changes whenever a file on disk does.
    archived: bool = False

    @property
    def suffix(self) -> str:
        return "." + self.name.rpartition(".")[2].lower() if "." in self.name else ""

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]


def list_files(path: Path, skip: Path) -> list[File]:
    """The visible files at any depth under the folder `path` but outside `skip`, or the file `path` alone."""
    if not path.is_dir():
        return [on_disk(str(path), readable_name(path.name))]
    return sorted(_walk(str(path), "", {path.resolve(), skip.resolve()}), key=lambda file: file.name)


def list_archive(archive: File, stack: ExitStack, prefix: str = "") -> list[File]:
    """The visible members of a zip, open until `stack` closes. Their names never become paths on disk."""
    with reading(archive):
        opened = zipfile.ZipFile(stack.enter_context(archive.open()))
    if sum(member.file_size for member in opened.infolist()) > MAX_UNPACKED_BYTES:
        raise UserError(
            f"{archive.name} unpacks past the limit of {MAX_UNPACKED_BYTES // 2**40} TiB. Use a part of it."
        )
    files, results = [], set()
    for member in opened.infolist():
        # macOS and Linux write UTF-8 names without the flag that says so.
        raw = member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8_FLAG else "cp437")
        path = readable_name(raw.replace(b"\\", b"/"))
        names = [name for name in path.split("/") if name not in ("", ".")]
        if names[1:] and names[-1] in _MARKERS:
            results.add(prefix + "/".join(names[:-1]) + "/")
        if names and not path.endswith("/") and not any(map(_hidden, names)):
            name = prefix + "/".join(names)
            files.append(File(name, member.file_size, partial(opened.open, member), archived=True))
    # As in a folder, runs and samples are left out, unless they are what was zipped.
    left_out = tuple(folder for folder in results if not all(file.name.startswith(folder) for file in files))
    return sorted((file for file in files if not file.name.startswith(left_out)), key=lambda file: file.name)


def readable_name(name: str | bytes) -> str:
    """`name` as printable text, with accents composed: macOS stores them as separate characters."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


@contextmanager
def reading(file: File, *errors: type[Exception]) -> Iterator[None]:
    """Report a failure to read a file that holds many images, and so is not skipped like a single one."""
    errors += READ_ERRORS
    try:
        yield
    except UserError:
        raise
    except errors as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise UserError(
            f"Cannot read {file.name}: {cause}. Replace it with a whole, readable copy."
        ) from error


def _hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _walk(folder: str, prefix: str, ancestors: set[Path]) -> Iterator[File]:
    """Links are followed, except back into `ancestors`."""
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except OSError as error:
        raise UserError(
            f"Cannot list {folder}: {error.strerror}. Make it readable or move it away."
        ) from error
    if prefix and any(entry.name in _MARKERS for entry in entries):
        return  # Previews and samples are not training images.
    for entry in entries:
        if _hidden(entry.name):
            continue
        name = prefix + readable_name(entry.name)
        if os.path.isdir(entry):  # noqa: PTH112 - unlike entry.is_dir(), it is false for a looping link.
            if (real := Path(entry).resolve()) not in ancestors:
                yield from _walk(entry.path, name + "/", ancestors | {real})
        elif entry.is_symlink() or entry.is_file():
            yield on_disk(entry.path, name)


def _open_bytes(path: str) -> IO[bytes]:
    return Path(path).open("rb")


def on_disk(path: str, name: str) -> File:
    opener = partial(_open_bytes, path)
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each of a million files is slow.
    except OSError:
        return File(name, 0, opener)  # A broken link, which is reported when it is read.
    # The change time catches a replacement that keeps the size and the modification time.
    return File(name, status.st_size, opener, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
