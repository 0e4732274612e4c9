"""Tensors that a notebook shows as pictures."""

import copy
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from flowmatch.core.pictures import (
    MOST_SHOWN,
    are_images,
    columns_for,
    enlarged,
    png,
    sheet,
    to_pillow,
    visible,
)

_NOTEBOOK_SIDE, _NOTEBOOK_TILE = 640, 128


class Images(Tensor):
    """A tensor (B, C, H, W) or (C, H, W) in [-1, 1] that a notebook shows as a picture.

    Choosing some of its images keeps that. Arithmetic, a copy and a pickle give a plain tensor.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _alpha = True

    def __getitem__(self, index: Any) -> Tensor:
        chosen = super().__getitem__(index)
        return showing(chosen, self._alpha) if chosen.shape[-3:] == self.shape[-3:] else chosen

    def detach(self) -> Tensor:
        return showing(super().detach(), self._alpha)  # nn.Parameter requires that this keeps the type.

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._plain(), memo)  # It keeps the temporary alive, whose id `memo` holds.

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._plain())

    def _plain(self) -> Tensor:
        return super().detach().requires_grad_(self.requires_grad)

    def _repr_png_(self) -> bytes:
        images = visible(self.reshape(-1, *self.shape[-3:])[:MOST_SHOWN], self._alpha)
        columns = len(images) if len(images) <= 10 else columns_for(len(images), 1)
        return png(enlarged(to_pillow(sheet(images, columns)), min(_NOTEBOOK_TILE * columns, _NOTEBOOK_SIDE)))


def showing(x: Tensor, alpha: bool = True) -> Tensor:
    """`x`, as `Images` if it has the shape of one or more. With `alpha`, a fourth channel is opacity."""
    if not are_images(x):
        return x
    images = x.as_subclass(Images)
    images._alpha = alpha
    return images
