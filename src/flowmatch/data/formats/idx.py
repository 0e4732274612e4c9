"""MNIST's idx files, gzipped or not: train-images-idx3-ubyte beside train-labels-idx1-ubyte."""

import gzip
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

import numpy as np

from flowmatch.core.errors import UserError
from flowmatch.data.formats.stored_array import StoredArray
from flowmatch.data.listing import File, reported
from flowmatch.data.reading import Reading
from flowmatch.data.source import USED, Source, refuse_labels, split_of

DESCRIPTION = "idx files"

_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]\w+(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_THAT_GZIP_SHRINKS = 1032


def select(files: list[File]) -> list[File]:
    return list(_by_prefix(files, "images").values())


def read(selected: list[File], files: list[File], reading: Reading) -> Source:
    refuse_labels(reading, "idx files have one set of labels")
    if len({split_of(file.name) for file in selected}) < len(selected):
        names = ", ".join(file.name for file in selected[:4])
        raise UserError(f"Found several sets of idx files: {names}. Give a folder that holds one set.")
    labels = _by_prefix(files, "labels") if reading.classes else {}
    images = _by_prefix(selected, "images")
    parts = [
        _array(file).as_part(_array(labels[prefix]) if prefix in labels else None)
        for prefix, file in images.items()
    ]
    used = [*images.values(), *(labels[prefix] for prefix in images if prefix in labels)]
    spare = {file.name: "spare idx files" for file in files if _NAME.fullmatch(file.basename)}
    return Source(parts, fates=spare | {file.name: USED for file in used})


def _by_prefix(files: list[File], role: str) -> dict[str, File]:
    """torchvision keeps each file both packed and unpacked. The unpacked one sorts first, and wins."""
    found: dict[str, File] = {}
    for file in files:
        if (match := _NAME.fullmatch(file.basename)) and match[2].lower() == role:
            # Kaggle's copy repeats each file inside a folder of the same name.
            folder = file.folder.rpartition("/")[0] if _NAME.fullmatch(file.folder) else file.folder
            found.setdefault(f"{folder}/{match[1]}".lower(), file)
    return found


def _array(file: File) -> StoredArray:
    if file.suffix == ".gz":
        file = _gunzipped(file)
    with reported(file, struct.error), file.open() as stream:
        zero, kind, rank = struct.unpack(">HBB", stream.read(4))
        if zero or kind not in _TYPES:
            raise OSError("it does not start like an idx file")
        shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
    return StoredArray(file, 4 + 4 * rank, shape, np.dtype(_TYPES[kind]))


def _gunzipped(file: File) -> File:
    @contextmanager
    def unpack() -> Iterator[IO[bytes]]:
        with file.open() as packed, gzip.open(packed) as stream:
            yield cast(IO[bytes], stream)

    return File(file.name, file.size * _MOST_THAT_GZIP_SHRINKS, unpack)
