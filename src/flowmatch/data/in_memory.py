"""Images that Python holds already: a tensor, an array, a torch `Dataset` or a list."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset

from flowmatch.core.errors import UserError
from flowmatch.core.files import PathLike, is_named, user_path
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data.layouts import is_image_set
from flowmatch.data.levels import Ranges, ValueRange, quantize
from flowmatch.data.listing import File, on_disk
from flowmatch.data.reading import Reading
from flowmatch.data.scanning import Levels
from flowmatch.data.single_images import Picture, as_array, as_arrays, pixels_of, whole_pixels_of
from flowmatch.data.sizes import Target
from flowmatch.data.source import (
    CHUNK_BYTES,
    CHUNK_IMAGES,
    IMAGE_KEYS,
    LABEL_KEYS,
    Chunk,
    Label,
    Part,
    Rows,
    Source,
    as_labels,
)
from flowmatch.runtime.devices import batches

Data = PathLike | Tensor | np.ndarray | Dataset[Any] | Sequence[Picture | tuple[Picture, Label]]
"""A path or a name; images (N, ...); or items that are each an image, (image, label) or a dict of those."""

_INSPECTED = 64
_FILES_AT_ONCE = 8


class InMemory:
    """Its `source` holds the items' numbers as they are, to be read with its `ranges`."""

    def __init__(self, items: Any, reading: Reading, ranges: Ranges) -> None:
        self.name = type(items).__name__
        indexed = hasattr(items, "__getitem__") and hasattr(items, "__len__")
        if not indexed or isinstance(items, IterableDataset | Mapping):
            raise UserError(
                f"Cannot take images from a {self.name}. Give a path, a tensor, an array, a list, "
                "or a Dataset with a length."
            )
        if isinstance(items, tuple) and len(items) == 2 and getattr(items[1], "ndim", None) == 1:
            raise UserError("Give images with their labels as TensorDataset(images, labels).")
        # Images and perhaps labels that can be sliced, which is far quicker than item by item.
        self.columns: Sequence[Any] = [items] if _is_numbers(items) else []
        if type(items) is TensorDataset:
            self.columns = items.tensors
        if self.columns and not is_image_set(shape := tuple(self.columns[0].shape)):
            raise UserError(
                f"Images are shaped (N, C, H, W), (N, H, W, C) or (N, H, W), not {shape}. "
                "For other data, use fm.Flow and fm.Denoising in your own loop."
            )
        self.items, self.classes, self.rules = items, reading.classes, reading.rules
        self.labels: list[Label] = [None] * len(items)
        implied = None if ranges.stated else self._implied_range(ranges)
        self.in_own_range = implied is not None
        self._ranges = replace(ranges, stated=ranges.stated or implied, sixteen_bit_white=65535)
        self.ranges = self._ranges if self.rules > 1 else Ranges()

    @property
    def source(self) -> Source:
        """Its labels are filled in as its chunks are read."""
        chunks = self._slices if self.columns else self._runs_of_items
        return Source([Part("train", len(self.items), chunks, self.labels)], _class_names(self.items))

    def _implied_range(self, ranges: Ranges) -> ValueRange | None:
        indices = stream(0, "inspected").permutation(len(self.items))[:_INSPECTED].tolist()
        images = (as_array(image) for image, _ in map(self._item, indices) if _is_numbers(image))
        spans = [(image.dtype, image.min(), image.max()) for image in images if image.dtype.kind in "if"]
        if not spans:
            return None
        dtype, least, most = spans[0][0], min(span[1] for span in spans), max(span[2] for span in spans)
        # A model's own range holds, unless these values plainly lie below its black.
        if (known := ranges.given(dtype)) and not (known[0] >= 0 and -1.5 <= least < -0.5 and most <= 1.5):
            return None
        if dtype.kind == "i" or least >= 0 or max(-least, most) > 1.5:
            raise UserError(
                f"The images hold {dtype} values from {least:.3g} to {most:.3g}, and flowmatch's "
                "run from -1 to 1. Say which are black and white, as in value_range=(0, 1)."
            )
        return -1.0, 1.0

    def _slices(self) -> Iterator[Chunk]:
        for rows in batches(len(self.items), _at_once(self.columns[0].shape[1:])):
            images, *labels = (column[rows.start : rows.stop] for column in self.columns)
            self._record(rows.start, labels[0].tolist() if labels else [])
            yield self._rows(as_arrays(images))

    def _runs_of_items(self) -> Iterator[Chunk]:
        images: Iterator[Any] = map(self._image, range(len(self.items)))
        for kind, alike in groupby(images, _kind):
            while run := list(islice(alike, _at_once(kind[1]) if kind else _FILES_AT_ONCE)):
                yield kind[0](self.name, np.concatenate([each.values for each in run])) if kind else run

    def _image(self, index: int) -> File | Rows:
        """A file, or one row. Its label is noted on the way."""
        image, label = self._item(index)
        self._record(index, [label.tolist() if _is_numbers(label) else label])
        if is_named(image):
            return on_disk(str(user_path(image)), str(image))
        if _is_numbers(image):
            return self._rows(as_array(image)[None])
        if self.rules == 1:
            levels, _ = pixels_of(image, Target(rules=1), self._ranges)
        elif isinstance(image, Image.Image) and image.mode[0] in "IF":
            return self._rows(np.asarray(ImageOps.exif_transpose(image))[None, ..., None])
        else:
            levels, _ = whole_pixels_of(image, self._ranges)
        return Levels(self.name, levels.transpose(1, 2, 0)[None])

    def _rows(self, values: np.ndarray) -> Rows:
        if self.rules == 1:  # They were split by their 8-bit levels.
            return Levels(self.name, quantize(values, self._ranges.of(values, self.name)))
        return Rows(self.name, values)

    def _item(self, index: int) -> tuple[Any, Any]:
        # Random transforms must draw the same again, or a stopped run could not resume.
        with seeded_torch(stream(0, "item", index), torch.device("cpu")):
            item = self.items[index]
        if isinstance(item, Mapping):
            image, label = (
                next((item[key] for key in keys if key in item), None) for keys in (IMAGE_KEYS, LABEL_KEYS)
            )
            if image is None:
                raise UserError(f"The items of {self.name} have no key 'image', only {list(item)[:8]}.")
            return image, label
        image, label, *_ = (*item, None, None) if isinstance(item, tuple | list) else (item, None)
        return image, label

    def _record(self, start: int, labels: list[Any]) -> None:
        if not self.classes:
            return
        labels = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in labels]
        if not all(isinstance(each, Label | float) for each in labels):
            raise UserError(
                f"The labels of {self.name} are not one number or name for each image. "
                "Give classes=False to ignore them."
            )
        self.labels[start : start + len(labels)] = as_labels(labels, self.name)


def _class_names(items: object) -> list[str]:
    """The attribute `classes`, as torchvision sets it, of `items` or of the sets that they are made from."""
    if isinstance(items, Subset):
        return _class_names(items.dataset)
    if isinstance(items, ConcatDataset):
        first, *others = map(_class_names, items.datasets)
        return first if all(names == first for names in others) else []
    names = getattr(items, "classes", None)
    return [str(name) for name in names] if isinstance(names, list | tuple | np.ndarray) else []


def _kind(image: File | Rows) -> tuple[type[Rows], tuple[int, ...], np.dtype] | None:
    """What rows must share to be joined."""
    return (type(image), image.values.shape, image.values.dtype) if isinstance(image, Rows) else None


def _at_once(shape: Sequence[int]) -> int:
    return min(max(CHUNK_BYTES // math.prod(shape), 1), CHUNK_IMAGES)


def _is_numbers(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | Tensor)
