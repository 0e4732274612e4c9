"""Telling a folder that is ours, or free, from one that holds someone's other work."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flowmatch.core.errors import UserError, option
from flowmatch.core.files import PARTIAL_SUFFIX, RESULTS_MARKER, nearest_existing
from flowmatch.core.settings import require_format

LOCK_FILE = ".lock"
_LEFTOVERS = {LOCK_FILE, RESULTS_MARKER, ".DS_Store", "Thumbs.db", "desktop.ini"}


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The system frees the lock however a process ends.

    If nothing is written, the folders that this made are removed again.
    """
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise UserError(f"{folder} is in use by another command. Wait for it, or stop it.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                if made and [entry.name for entry in folder.iterdir()] == [LOCK_FILE]:
                    (folder / LOCK_FILE).unlink()
                    for each in made:
                        each.rmdir()


def read_marker(folder: Path, name: str, kind: str, key: str, newest_format: int) -> Any:
    """The JSON file `name`, with `key` in it, that marks `folder` as a `kind`; None if the folder is free."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Give {option('out')} a new or empty folder.")
    names = sorted({entry.name for entry in folder.iterdir()} - _LEFTOVERS - {name + PARTIAL_SUFFIX})
    if not names:
        return None
    try:
        document = json.loads((folder / name).read_bytes())
    except (FileNotFoundError, ValueError):
        document = None
    if not (isinstance(document, dict) and {"format", key} <= document.keys()):
        raise UserError(
            f"{folder} holds other files, such as {names[0]}, and no {name} of a {kind}. "
            f"Give {option('out')} a new or empty folder."
        )
    require_format(document, newest_format, str(folder / name))
    return document


def require_writable(folder: Path) -> None:
    """Refuse a `folder` that cannot be written to, whether or not it exists yet."""
    nearest = nearest_existing(folder)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that you can write to. Choose another {option('out')}.")
