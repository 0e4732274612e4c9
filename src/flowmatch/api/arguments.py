"""Arguments that several commands share, from the forms that users give."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar, cast

import numpy as np
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer
from flowmatch.core.fields import Condition
from flowmatch.core.files import PathLike, user_path
from flowmatch.data import Picture, read_image
from flowmatch.models import Model
from flowmatch.models.model import as_list
from flowmatch.options.analysis import Evaluate
from flowmatch.options.sampling import MakingImages, Sample
from flowmatch.outputs.image_folder import ImageFolder, open_image_folder
from flowmatch.pretrained.loading import as_model
from flowmatch.runtime.devices import pick_device
from flowmatch.runtime.group import ProcessGroup
from flowmatch.runtime.launch import launch

T = TypeVar("T")
Options = TypeVar("Options", Sample, Evaluate)


def image_model(source: Model | PathLike, observe: Observer, device: str | None = None) -> Model:
    """The model that `source` is or names. It is refused unless it makes images."""
    model = as_model(source, observe, device)
    if len(model.shape) != 3:
        raise UserError(f"This model makes tensors of shape {model.shape}, which are not images.")
    return model


def as_image(picture: Picture, model: Model) -> Tensor:
    """(C, H, W) in [-1, 1], read as the model's training images were."""
    channels, height, width = model.shape
    return read_image(picture, (height, width), channels, model.fit, pixel_format=model.card.pixel_format)


def image_folder(
    options: MakingImages, model: Model, *inputs: object
) -> AbstractContextManager[ImageFolder | None]:
    """The folder `out`, which no other command can write meanwhile; or None if there is no `out`."""
    if options.out is None:
        return nullcontext()
    return open_image_folder(user_path(options.out), model.card.pixel_format, options.overwrite, inputs)


def launch_with_model(
    work: Callable[[Options, ProcessGroup], T], options: Options, device: str | None = None
) -> T:
    """As `launch`. A loaded model decides the kind of device, and each helper moves its copy to its own."""
    if isinstance(model := options.model, Model):
        device = model.device.type if model.device.index in (None, 0) else str(model.device)

    def on_own_device(options: Options, group: ProcessGroup) -> T:
        if isinstance(options.model, Model) and not group.is_leader:
            options.model.flow.to(pick_device(options.model.device.type))
        return work(options, group)

    return launch(on_own_device, options, device)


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
