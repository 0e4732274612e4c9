"""Arguments that several commands share, from the forms that users give."""

from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.fields import Condition
from flowmatch.data import Fit, Picture, read_image
from flowmatch.models import Model
from flowmatch.models.model import as_list

T = TypeVar("T")


def as_image(picture: Picture, shape: Sequence[int], fit: Fit = "crop") -> Tensor:
    """(C, H, W) in [-1, 1], brought to `shape` as training images are."""
    return read_image(picture, (shape[1], shape[2]), shape[0], fit)


def require_images(model: Model) -> None:
    if len(model.shape) != 3 or model.shape[0] not in (1, 3):
        raise UserError(f"This model makes tensors of shape {model.shape}, which are not images.")


def prompt_list(prompt: Condition | Sequence[Condition]) -> list[Condition]:
    if not (prompts := as_list(prompt)):
        raise UserError("The list of prompts is empty. Give at least one, or None.")
    return prompts


def listed(values: T | Sequence[T]) -> list[T]:
    """One value or several, as a list. Text is one value."""
    several = isinstance(values, Sequence) and not isinstance(values, str)
    return list(cast(Sequence[T], values)) if several else [cast(T, values)]


def number_list(values: float | Sequence[float]) -> list[float]:
    return np.asarray(values, float).ravel().tolist()
