"""NumPy's .npy files, alone, in a folder or in an .npz. Nothing is ever unpickled."""

import re
from collections import defaultdict
from tokenize import TokenError

from numpy.lib import format as npy

from flowmatch.core.errors import UserError
from flowmatch.data.formats.stored_array import StoredArray
from flowmatch.data.listing import File, reading
from flowmatch.data.source import Source, split_of

DESCRIPTION = ".npy and .npz arrays shaped (N, H, W) or (N, H, W, C)"

_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def select(files: list[File]) -> list[File]:
    arrays = [file for file in files if file.suffix == ".npy"]
    # Labels or features beside image files are not the data; on their own, they earn an explanation.
    return arrays if len(arrays) == len(files) else [file for file in arrays if len(_array(file).shape) > 2]


def read(selected: list[File], files: list[File], classes: bool) -> Source:
    # Arrays belong together when they share a folder, a split and a shard number; savez numbers arr_0, arr_1.
    groups: dict[tuple[str, ...], list[StoredArray]] = defaultdict(list)
    for file in files:
        if file.suffix == ".npy":
            shard = re.findall(r"\d+", re.sub(r"^arr_\d+", "", file.basename))
            groups[(file.folder, split_of(file.name), *shard)].append(_array(file))

    parts = []
    for group in groups.values():
        if images := _one_of([array for array in group if len(array.shape) > 2], _IMAGE_WORDS, "images"):
            others = [array for array in group if len(array.shape) in (1, 2)] if classes else []
            fitting = [
                array for array in others if array.shape == images.shape[:1] and array.dtype.kind in "iu"
            ]
            labels = _one_of(_named(others, _LABEL_WORDS) or fitting, _LABEL_WORDS, "labels")
            parts.append(images.as_part(labels))
    return Source(parts or [_array(max(selected, key=lambda file: file.size)).as_part(None)])


def _named(arrays: list[StoredArray], words: set[str]) -> list[StoredArray]:
    return [array for array in arrays if words & set(re.findall("[a-z]+", array.file.basename.lower()))]


def _one_of(arrays: list[StoredArray], words: set[str], role: str) -> StoredArray | None:
    arrays = _named(arrays, words) or arrays
    if len(arrays) > 1:
        names = ", ".join(array.file.name for array in arrays[:4])
        raise UserError(f"Several arrays could be the {role}: {names}. Name only the right one {role!r}.")
    return arrays[0] if arrays else None


def _array(file: File) -> StoredArray:
    with reading(file, SyntaxError, TypeError, TokenError), file.open() as stream:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, column_major, dtype = read_header(stream)
        return StoredArray(file, stream.tell(), shape, dtype, column_major)
