"""Arguments that several commands share, from the forms that users give."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.fields import Condition
from flowmatch.core.files import PathLike
from flowmatch.data import Fit, read_image
from flowmatch.models import Model
from flowmatch.models.model import as_list
from flowmatch.reports.pictures import to_pillow

Picture = PathLike | Image.Image | np.ndarray | Tensor
"""A file, a Pillow image, an array (H, W) or (H, W, C) of levels, or a tensor (C, H, W) in [-1, 1]."""


def as_image(
    picture: Picture, shape: Sequence[int] | None = None, fit: Fit = "crop", background: str = "white"
) -> Tensor:
    """(C, H, W) in [-1, 1], brought to `shape` as training images are, or else at its own size."""
    if isinstance(picture, Tensor):
        image = picture[0] if picture.ndim == 4 and len(picture) == 1 else picture
        image = image[None] if image.ndim == 2 else image
        image = 2.0 * image - 1 if image.dtype == torch.bool else image
        if image.ndim != 3 or len(image) not in (1, 3) or not image.is_floating_point():
            raise UserError(
                "An image tensor is (1 or 3, H, W) floats in [-1, 1], "
                f"not {picture.dtype} {tuple(picture.shape)}."
            )
        if shape is None or image.shape == tuple(shape):
            return image.detach().float().cpu()
        picture = to_pillow(image)
    elif isinstance(picture, np.ndarray):
        levels = picture[..., 0] if picture.ndim == 3 and picture.shape[2] == 1 else picture
        if (
            levels.dtype not in (np.uint8, np.bool_)
            or levels.ndim < 2
            or levels.shape[2:] not in [(), (3,), (4,)]
        ):
            raise UserError(
                f"An image array is (H, W) or (H, W, C) of uint8, not {picture.dtype} {picture.shape}."
            )
        picture = Image.fromarray(levels)
    if shape is None:
        return read_image(picture, background=background)
    return read_image(picture, (shape[1], shape[2]), shape[0], fit, background=background)


def require_images(model: Model) -> None:
    if len(model.shape) != 3 or model.shape[0] not in (1, 3):
        raise UserError(f"This model makes tensors of shape {model.shape}, which are not images.")


def prompt_list(prompt: Condition | Sequence[Condition]) -> list[Condition]:
    if not (prompts := as_list(prompt)):
        raise UserError("The list of prompts is empty. Give at least one, or None.")
    return prompts


def number_list(values: float | Sequence[float]) -> list[float]:
    return [float(values)] if isinstance(values, Real | float | int) else [float(value) for value in values]
