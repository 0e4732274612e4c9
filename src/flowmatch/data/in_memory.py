"""Images that Python holds already: a tensor, an array, a torch `Dataset` or a list."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from flowmatch.core.devices import batches
from flowmatch.core.errors import UserError
from flowmatch.core.files import PathLike
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data.levels import ValueRange, quantize
from flowmatch.data.single_images import Picture, as_array, as_arrays, levels_of
from flowmatch.data.sizes import Target
from flowmatch.data.source import CHUNK_BYTES, CHUNK_IMAGES, Label, Part, Rows, Source, as_labels

Data = PathLike | Tensor | np.ndarray | Dataset[Any] | Sequence[Picture | tuple[Picture, Label]]
"""A path or a name; images (N, ...); or items that are each an image, (image, label) or a dict of those."""

_INSPECTED = 64


def is_named(data: object) -> TypeGuard[PathLike]:
    return isinstance(data, str | os.PathLike)


class InMemory:
    """Reads each item once. Floats become levels here, so `value_range` never touches a Pillow image."""

    def __init__(self, items: Any, classes: bool, value_range: ValueRange | None) -> None:
        self.name = type(items).__name__
        if isinstance(items, IterableDataset | Mapping) or not (
            hasattr(items, "__getitem__") and hasattr(items, "__len__")
        ):
            raise UserError(
                f"Cannot take images from a {self.name}. Give a path, a tensor, an array, a list, "
                "or a Dataset with a length."
            )
        if isinstance(items, tuple) and len(items) == 2 and getattr(items[1], "ndim", None) == 1:
            raise UserError("Give images with their labels as TensorDataset(images, labels).")
        self.items, self.classes, self.value_range = items, classes, value_range
        self.columns = (
            items.tensors
            if type(items) is TensorDataset
            else (items,)
            if isinstance(items, Tensor | np.ndarray)
            else ()
        )
        if self.columns and (self.columns[0].ndim < 3 or self.columns[0].shape[2:] in [(3,), (4,)]):
            raise UserError(
                f"Images are shaped (N, C, H, W) or (N, H, W), not {tuple(self.columns[0].shape)}. "
                "For other data, use fm.Flow and fm.Denoising in your own loop."
            )
        self.labels: list[Label] = [None] * len(items)
        if value_range is None and len(items):
            self.value_range = self._implied_range()

    @property
    def source(self) -> Source:
        """Its labels are filled in as its chunks are read."""
        names = getattr(getattr(self.items, "dataset", self.items), "classes", ())  # As in torchvision.
        part = Part("train", len(self.items), self._chunks, self.labels)
        return Source([part], [str(name) for name in names])

    def _implied_range(self) -> ValueRange | None:
        indices = stream(0, "inspected").permutation(len(self.items))[:_INSPECTED].tolist()
        images = [as_array(image) for image, _ in map(self._item, indices) if _is_numbers(image)]
        if not (floats := [image for image in images if image.dtype.kind in "if"]):
            return None
        least, most = min(map(np.min, floats)), max(map(np.max, floats))
        if floats[0].dtype.kind == "i" or least >= 0 or max(-least, most) > 1.5:
            raise UserError(
                f"The images hold {floats[0].dtype} values from {least:.3g} to {most:.3g}, and flowmatch's "
                "run from -1 to 1. Say which are black and white, as in value_range=(0, 1)."
            )
        return -1.0, 1.0

    def _chunks(self) -> Iterator[Rows]:
        step = min(max(CHUNK_BYTES // self._levels(self._item(0)[0]).size, 1), CHUNK_IMAGES)
        for rows in batches(len(self.items), step):
            if self.columns:
                images, *labels = (column[rows.start : rows.stop] for column in self.columns)
                self._record(rows, labels[0].tolist() if labels else [None] * len(rows))
                yield Rows(self.name, quantize(as_arrays(images), self.value_range, self.name))
                continue
            for _, alike in groupby(map(self._labelled_levels, rows), np.shape):
                yield Rows(self.name, np.stack(list(alike)))

    def _labelled_levels(self, index: int) -> np.ndarray:
        image, label = self._item(index)
        self._record(range(index, index + 1), [label.tolist() if _is_numbers(label) else label])
        return self._levels(image)

    def _item(self, index: int) -> tuple[Any, Any]:
        # Random transforms must draw the same again, or a stopped run could not resume.
        with seeded_torch(stream(0, "item", index), torch.device("cpu")):
            item = self.items[index]
        if isinstance(item, Mapping):
            if not item.keys() & {"image", "img"}:
                raise UserError(f"The items of {self.name} have no key 'image', only {list(item)[:8]}.")
            return item.get("image", item.get("img")), item.get("label")
        image, label, *_ = (*item, None, None) if isinstance(item, tuple | list) else (item, None)
        return image, label

    def _levels(self, image: Picture) -> np.ndarray:
        """(H, W, C) uint8."""
        if isinstance(image, np.ndarray | Tensor):
            return quantize(as_array(image), self.value_range, self.name)
        return levels_of(image, Target(), self.value_range).transpose(1, 2, 0)

    def _record(self, rows: range, labels: list[Any]) -> None:
        if not self.classes:
            return
        labels = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in labels]
        if not all(isinstance(each, Label | float) for each in labels):
            raise UserError(
                f"The labels of {self.name} are not one number or name for each image. "
                "Give classes=False to ignore them."
            )
        self.labels[rows.start : rows.stop] = as_labels(labels, self.name)


def _is_numbers(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | Tensor)
