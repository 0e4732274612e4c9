"""The files of a folder, named and ordered alike on every system."""

import lzma
import os
import re
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from flowmatch.core.errors import UserError
from flowmatch.core.files import CONFIG_FILE, METRICS_FILE, MODEL_FILE, RESULTS_MARKER
from flowmatch.data.decoding import picture_suffixes

# zipfile raises RuntimeError for passwords and unknown compression, and ValueError for damaged names.
READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
    tarfile.TarError,
    lzma.LZMAError,
)

MANIFEST = ".flowmatch-files"
"""It names what a command wrote beside its `images/`."""
MARKERS = (RESULTS_MARKER, MANIFEST)
"""The only hidden files that are listed, since they tell flowmatch's output from the user's pictures."""
SERVER_FOLDER = re.compile(
    r"[#@~](recycle|snapshots?|recently-snapshot|sharebin|sharesnap|tmp|transcode|__thumb)"
    r"|lost\+found|system volume information|network trash folder|temporary items"
    r"|(?-i:RECYCLE[RD]|(Network )?Recycle ?Bin)",  # In other spellings, these are classes of waste.
    re.IGNORECASE,
)
"""The bins and snapshots that file servers and disks add to a shared folder."""

_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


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
    def stem(self) -> str:
        """The base name without its last suffix."""
        return self.basename.rpartition(".")[0] or self.basename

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


def readable_name(name: str | bytes) -> str:
    """`name` as printable text, with accents composed: macOS stores them as separate characters."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


@contextmanager
def reported(file: File, *errors: type[Exception]) -> Iterator[None]:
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


def is_hidden(name: str) -> bool:
    return name not in MARKERS and (name.startswith(".") or name.lower() in _SYSTEM_NAMES)


def is_workspace(names: Collection[str]) -> bool:
    """Whether a folder with these entries is one that flowmatch fills at every depth, as a run or a study."""
    run = CONFIG_FILE in names and ("previews" in names or MODEL_FILE in names or ".lock" in names)
    return run or (RESULTS_MARKER in names and MANIFEST not in names)


def _walk(folder: str, prefix: str, ancestors: set[Path]) -> Iterator[File]:
    """Links are followed, except back into `ancestors`."""
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except OSError as error:
        if any(map(SERVER_FOLDER.fullmatch, prefix.split("/"))):
            return  # Often only an administrator may read these.
        raise UserError(
            f"Cannot list {folder}: {error.strerror}. Make it readable or move it away."
        ) from error
    names = {entry.name for entry in entries}
    ours = prefix and names & {METRICS_FILE, RESULTS_MARKER} and is_workspace(names)
    if ours and not any(name.lower().endswith(tuple(picture_suffixes())) for name in names):
        return  # A run changes as it trains, and each change to the listing would decode the set again.
    for entry in entries:
        if is_hidden(entry.name):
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
