"""Paths, and writing files so that a crash leaves the old version or the new one."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard

PARTIAL_SUFFIX = ".partial"
CONFIG_FILE, METRICS_FILE, MODEL_FILE = "config.json", "metrics.jsonl", "model.safetensors"
"""Those of a run folder."""
RESULTS_MARKER = ".flowmatch-results"
"""A folder that holds this file is never read as part of a data set around it."""

PathLike = str | os.PathLike[str]


def is_named(source: object) -> TypeGuard[PathLike]:
    """Whether it is a path or a name, and not the thing itself."""
    return isinstance(source, str | os.PathLike)


def user_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def nearest_existing(path: Path) -> Path:
    """`path`, or else the closest folder above it that exists."""
    return next(each for each in [path, *path.absolute().parents] if each.exists())


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`. The caller must be the only writer of `path`."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # A failed write names no file, or only the partial one.
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def digest_of(*paths: Path) -> str:
    """The SHA-256 of the files' contents, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()
