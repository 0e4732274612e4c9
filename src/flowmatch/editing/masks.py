"""Inpainting a photo that is larger than the model's images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from flowmatch.core.errors import UserError
from flowmatch.core.pictures import visible
from flowmatch.data import Picture, PixelFormat, read_image, read_mask, read_original
from flowmatch.editing.filters import reflected
from flowmatch.models import Card


@dataclass(frozen=True)
class Masked:
    """An `original` (C, H, W) as it was stored, its mask (H, W), and the window that the model sees."""

    original: Tensor
    pixel_format: PixelFormat
    mask: Tensor
    rows: range
    columns: range

    @staticmethod
    def of(picture: Picture, mask: Picture, card: Card) -> "Masked":
        """The window has the model's proportions, and is as large as fits or as the mask needs."""
        original, pixel_format = read_original(picture, pixel_format=card.pixel_format)
        white, shape = read_mask(mask), card.shape
        (height, width), (mask_height, mask_width) = original.shape[1:], white.shape
        if abs(mask_width * height / (mask_height * width) - 1) > 0.03:
            raise UserError(
                f"The mask is {mask_height}x{mask_width} and the image {height}x{width}. Give them one shape."
            )
        white = (
            functional.interpolate(white[None, None].float(), (height, width), mode="bilinear")[0, 0] > 0.5
        )
        if not white.any():
            raise UserError("The mask has no white in it. Paint white over what is to be regenerated.")
        (top, bottom), (left, right) = (white.any(axis).nonzero()[[0, -1], 0].tolist() for axis in (1, 0))
        fitting = min(height / shape[1], width / shape[2])
        scale = max(fitting, (bottom + 1 - top) / shape[1], (right + 1 - left) / shape[2])
        rows, columns = (
            _around(top, bottom, scale * shape[1], height),
            _around(left, right, scale * shape[2], width),
        )
        return Masked(original, pixel_format, white, rows, columns)

    def seen(self, picture: Picture, card: Card) -> tuple[Tensor, Tensor]:
        """The window of `picture` at the model's shape, and 1 for each pixel that no white touches."""
        channels, *size = card.shape
        whole = read_image(picture, channels=channels, pixel_format=card.pixel_format)
        white = functional.adaptive_max_pool2d(self._window(self.mask[None]).float(), tuple(size))
        return read_image(
            self._window(whole), (size[0], size[1]), channels, pixel_format=card.pixel_format
        ), 1 - white

    def pasted(self, result: Tensor) -> Tensor:
        """The original, with `result` (C, h, w) under the white. It keeps its own channels."""
        size, channels = (len(self.rows), len(self.columns)), len(self.original)
        if len(result) != channels:
            result = (
                visible(result).mean(0, keepdim=True) if channels == 1 else visible(result).expand(3, -1, -1)
            )
            result = functional.pad(
                result, (0, 0, 0, 0, 0, channels - len(result)), value=1.0
            )  # It is opaque.
        enlarged = functional.interpolate(result[None], size, mode="bicubic", antialias=True)[0].clamp(-1, 1)
        height, width = self.mask.shape
        margins = self.columns.start, width - self.columns.stop, self.rows.start, height - self.rows.stop
        return torch.where(self.mask, functional.pad(enlarged, margins), self.original)

    def _window(self, image: Tensor) -> Tensor:
        rows, columns = (
            reflected(torch.tensor(each), size)
            for each, size in zip((self.rows, self.columns), self.mask.shape, strict=True)
        )
        return image[:, rows][:, :, columns]


def _around(first: int, last: int, length: float, size: int) -> range:
    """`length` positions around `first` to `last`, which lie within 0 to `size` or else cover it."""
    count = round(length)
    low, high = sorted([0, size - count])
    start = min(max((first + last + 1 - count) // 2, low), high)
    return range(start, start + count)
