"""NumPy's .npy files, alone, in a folder or in an .npz. Nothing is ever unpickled."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from tokenize import TokenError

from numpy.lib import format as npy

from flowmatch.core.errors import UserError, unknown
from flowmatch.core.spelling import option
from flowmatch.data.arranging import arrange
from flowmatch.data.formats.stored_array import StoredArray
from flowmatch.data.listing import File, reported
from flowmatch.data.reading import Reading
from flowmatch.data.sifting import UNREAD_ARRAYS, copies
from flowmatch.data.source import SPLIT_WORD, USED, Chunk, Source, refuse_labels, split_of

DESCRIPTION = ".npy and .npz arrays shaped (N, H, W) or (N, H, W, C)"

_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
_BATCH_WORDS = {"batch", "shard", "part", "chunk"}
_MOST_CHANNELS = 16


def select(files: list[File]) -> list[File]:
    arrays = [file for file in files if file.suffix == ".npy"]
    return stacks(files) or (arrays if _one_image_each(list(map(_array, arrays))) else [])


def stacks(files: list[File]) -> list[File]:
    arrays = [file for file in files if file.suffix == ".npy"]
    # Labels or features beside image files are not the data; on their own, they earn an explanation.
    return arrays if len(arrays) == len(files) else [file for file in arrays if len(_array(file).shape) > 2]


def read(selected: list[File], files: list[File], reading: Reading) -> Source:
    arrays = [_array(file) for file in files if file.suffix == ".npy"]
    singles = _one_image_each(arrays, reading.labels)
    source = _read_singles(singles, files, reading) if singles else read_stacks(selected, files, reading)
    fates = {array.file.name: USED for array in singles} | dict(source.fates)
    unread = [array for array in arrays if array.file.name not in fates]
    source = replace(source, fates=fates | {array.file.name: UNREAD_ARRAYS for array in unread})
    if not (spare := [array for array in unread if len(array.shape) > (1 if singles else 2)]):
        return source
    if reading.classes and reading.labels is None and (paired := _named(spare, _LABEL_WORDS)):
        raise UserError(
            f"{paired[0].file.name} holds images of shape {paired[0].shape}, not labels. "
            f"To train on the other images, use {option('classes', False)}; "
            "to train on these, save them alone."
        )
    note = f"Read {next(iter(fates))} and left out the images of {spare[0].file.name}."
    return replace(source, notes=[*source.notes, note])


def read_stacks(selected: list[File], files: list[File], reading: Reading) -> Source:
    """Arrays that each hold many images."""
    # Arrays belong together when they share a folder, a split and a shard number; savez numbers arr_0, arr_1.
    groups: dict[tuple[str, ...], list[StoredArray]] = defaultdict(list)
    for file in files:
        if file.suffix == ".npy":
            shard = re.findall(r"\d+", re.sub(r"^arr_\d+", "", file.basename))
            groups[(file.folder, split_of(file.name), *shard)].append(_array(file))

    pairs = [
        (images, _labels_of(images, group, reading))
        for group in groups.values()
        if (images := _one_of([array for array in group if len(array.shape) > 2], _IMAGE_WORDS, "images"))
    ] or [(_array(max(selected, key=lambda file: file.size)), None)]
    if reading.classes and reading.labels is not None and not any(labels for _, labels in pairs):
        names = {
            array.file.stem for group in groups.values() for array in group if len(array.shape) in (1, 2)
        }
        if not names:
            refuse_labels(reading, "no array could be labels")
        raise unknown("array of labels", reading.labels, sorted(names))
    fates = {array.file.name: USED for pair in pairs for array in pair if array}
    return Source([images.as_part(labels) for images, labels in pairs], fates=fates)


def _labels_of(images: StoredArray, group: list[StoredArray], reading: Reading) -> StoredArray | None:
    def role(name: str) -> str:
        return SPLIT_WORD.sub("", name).strip("-_. ").lower()

    others = [array for array in group if len(array.shape) in (1, 2)] if reading.classes else []
    if reading.labels is not None:
        return next((array for array in others if role(array.file.stem) == role(reading.labels)), None)
    fitting = [array for array in others if array.shape == images.shape[:1] and array.dtype.kind in "iu"]
    return _one_of(_named(others, _LABEL_WORDS) or fitting, _LABEL_WORDS, "labels")


def _one_image_each(arrays: list[StoredArray], asked: str | None = None) -> list[StoredArray]:
    """The arrays, if they are many and each has the shape of one image, with few channels or none."""
    if any(SPLIT_WORD.search(array.file.stem) and not re.search(r"\d", array.file.stem) for array in arrays):
        return []
    labels = {array.file.name: array.shape for array in _named(arrays, _LABEL_WORDS)}
    arrays = [array for array in arrays if len(array.shape) > 1 and array.file.name not in labels]
    masks = copies([array.file for array in arrays], asked)
    arrays = [array for array in arrays if array.file.name not in masks]
    if any(array.file.folder.endswith(".npz") for array in arrays):
        arrays = _named(arrays, _IMAGE_WORDS) or arrays
        if len({array.file.folder for array in arrays}) < len(arrays):
            return []
    shapes = {array.shape for array in arrays}
    if len(arrays) < 2 or _named(arrays, _BATCH_WORDS) or any(len(shape) > 3 for shape in shapes):
        return []
    if all(len(shape) == 2 for shape in shapes):
        return arrays if min(map(min, shapes)) > 4 else []
    axes = {_channel_axis(shape) for shape in shapes if len(shape) == 3}
    # Shards of grey images come with a label for each, or differ in length.
    lengths = {shape[0] for shape in shapes if len(shape) == 3}
    shards = any(len(shape) in (1, 2) and shape[0] in lengths for shape in labels.values())
    alike = len(lengths) == 1 or lengths <= {1, 3, 4}
    return arrays if axes == {2} or (axes == {0} and alike and not shards) else []


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if shape[2] <= 4 or shape[2] < min(*shape[:2], _MOST_CHANNELS + 1):
        return 2
    return 0 if shape[0] <= _MOST_CHANNELS else None


def _read_singles(arrays: list[StoredArray], files: list[File], reading: Reading) -> Source:
    for array in arrays:
        if len(array.shape) == 3 and _channel_axis(array.shape) == 0 and array.shape[0] not in (1, 3, 4):
            count, height, width = array.shape
            raise UserError(
                f"{array.file.name} could be one image with {count} channels, or {count} grey images. "
                f"Save each file with the shape (1, {count}, {height}, {width}) "
                f"or ({count}, 1, {height}, {width}) to say which."
            )
    # With a leading axis of one, each is a set of one image.
    parts = {array.file.name: replace(array, shape=(1, *array.shape)).as_part(None) for array in arrays}

    def chunks(files: list[File]) -> Iterator[Chunk]:
        for file in files:
            yield from parts[file.name].chunks()

    source = arrange([array.file for array in arrays], files, reading, chunks, {})
    note = f"Each array is one image, such as {arrays[0].file.name} of shape {arrays[0].shape}."
    return replace(source, notes=[note, *source.notes])


def _named(arrays: list[StoredArray], words: set[str]) -> list[StoredArray]:
    return [array for array in arrays if words & set(re.findall("[a-z]+", array.file.basename.lower()))]


def _one_of(arrays: list[StoredArray], words: set[str], role: str) -> StoredArray | None:
    arrays = _named(arrays, words) or arrays
    if len(arrays) > 1:
        names = ", ".join(array.file.name for array in arrays[:4])
        raise UserError(f"Several arrays could be the {role}: {names}. Name only the right one {role!r}.")
    return arrays[0] if arrays else None


def _array(file: File) -> StoredArray:
    with reported(file, SyntaxError, TypeError, TokenError), file.open() as stream:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, column_major, dtype = read_header(stream)
        return StoredArray(file, stream.tell(), shape, dtype, column_major)
