"""An array that follows a header in a file, as in idx and npy, read a piece at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flowmatch.core.errors import UserError
from flowmatch.core.spelling import option
from flowmatch.data.layouts import channels_last, is_image_set
from flowmatch.data.limits import MAX_IMAGE_BYTES, MAX_IMAGES, MAX_PIXELS
from flowmatch.data.listing import File, reported
from flowmatch.data.source import CHUNK_BYTES, Label, Part, Rows, as_labels, split_of


@dataclass(frozen=True)
class StoredArray:
    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    column_major: bool = False

    def as_part(self, labels: "StoredArray | None") -> Part:
        """These numbers as images laid out NHW, NHWC or NCHW."""
        self._check_claims()
        if self.dtype.kind not in "buif" or not is_image_set(self.shape):
            raise UserError(
                f"{self.file.name} holds {self.dtype.name} of shape {self.shape}, which are not images. "
                "Save numbers shaped (N, H, W), (N, H, W, C) or (N, C, H, W)."
            )
        count = self.shape[0]
        return Part(split_of(self.file.name), count, self._images, labels._labels(count) if labels else None)

    def _check_claims(self) -> None:
        claim = f"{self.file.name} claims the shape {self.shape}"
        size = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or self.offset + size > self.file.size:
            raise UserError(f"{claim}, more than the file holds. Replace it with a whole copy.")
        if math.prod(self.shape[:1]) > MAX_IMAGES or math.prod(self.shape[1:]) > MAX_PIXELS:
            raise UserError(
                f"{claim}, past the limit of {MAX_IMAGES:,} images of {MAX_PIXELS:,} values. Use fewer."
            )
        if self.column_major and size > MAX_IMAGE_BYTES:
            raise UserError(
                f"{self.file.name} is too large to read in Fortran order. Save np.ascontiguousarray of it."
            )

    def _pieces(self) -> Iterator[np.ndarray]:
        count, *rest = self.shape
        row_bytes = math.prod(rest) * self.dtype.itemsize
        step = max(1, count if self.column_major else CHUNK_BYTES // max(1, row_bytes))
        with reported(self.file), self.file.open() as stream:
            stream.seek(self.offset)
            for start in range(0, count, step):
                rows = min(step, count - start)
                content = stream.read(rows * row_bytes)
                if len(content) < rows * row_bytes:
                    raise EOFError("it is cut off")
                yield np.frombuffer(content, self.dtype).reshape(
                    rows, *rest, order="F" if self.column_major else "C"
                )
            stream.read(1)  # gzip checks its checksum only on reaching the end.

    def _images(self) -> Iterator[Rows]:
        for piece in self._pieces():
            yield Rows(self.file.name, channels_last(piece))

    def _labels(self, count: int) -> list[Label]:
        """One label per image, from a vector, a column or one-hot rows."""
        self._check_claims()
        remedy = f"Save one number or string per image, or use {option('classes', False)}."
        if self.dtype.kind not in "buifSU" or len(self.shape) not in (1, 2) or self.shape[0] != count:
            raise UserError(
                f"{self.file.name} holds {self.dtype.name} labels of shape {self.shape} "
                f"for {count:,} images. {remedy}"
            )
        labels: list[Label] = []
        for piece in self._pieces():
            if piece.size != len(piece):
                if not (np.isin(piece, (0, 1)).all() and (piece.sum(1) == 1).all()):
                    raise UserError(f"{self.file.name} holds several labels per image. {remedy}")
                piece = piece.argmax(1)
            labels += as_labels(piece.ravel().tolist(), self.file.name)
        return labels
