"""The built-in networks by name, in any size."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import get_args

import torch

from flowmatch.core.errors import UserError
from flowmatch.core.specs import build
from flowmatch.nets import unet
from flowmatch.nets.compact import Compact
from flowmatch.nets.course import Course, Task
from flowmatch.nets.layers import Embedding, parameter_count
from flowmatch.nets.mlp import MLP
from flowmatch.nets.unet import UNet
from flowmatch.nets.vit import ViT

ScalableKind = Compact | UNet | ViT | MLP
BuiltIn = ScalableKind | Course
Family = Callable[[tuple[int, ...], int, int, int], BuiltIn]
"""A network for a shape and three dials from 0 up, each finer than the last. Raising one adds parameters."""

TOLERANCE = 0.05
_DIAL_ENDS = (128, 256, 256)


_KINDS = {kind.model_fields["kind"].default: kind for kind in get_args(ScalableKind)}
FAMILIES: dict[str, Callable[..., Family]] = {name: kind.family for name, kind in _KINDS.items()}
PRESETS: dict[str, BuiltIn] = {"unet:torchcfm": unet.TORCHCFM, "unet:ho": unet.HO}


def _course(task: Task, usual: int) -> Callable[..., Course]:
    return lambda width=usual: Course.checked({"task": task, "width": width})


COURSE_NETWORKS = {
    "course-denoiser": _course("denoiser", 128),
    "course-pure-noise": _course("pure-noise", 128),
    "course-time": _course("time", 64),
    "course-class": _course("class", 64),
}


def preset(name: str | None) -> BuiltIn | None:
    """The published network that `name` stands for, which no budget resizes; None for any other name."""
    if name and name.partition(":")[0] in COURSE_NETWORKS:
        return build("network", name, COURSE_NETWORKS)
    return PRESETS.get(name or "")


def size_of(architecture: BuiltIn, shape: tuple[int, ...], embedding: Embedding) -> int:
    with torch.device("meta"):
        return parameter_count(architecture.build(shape, embedding))


@lru_cache
def nearest_size(name: str, shape: tuple[int, ...], embedding: Embedding, parameters: int) -> BuiltIn:
    """The largest network of the family `name` with at most `parameters`, or else its smallest."""
    family, dials = build("network", name, FAMILIES), [0, 0, 0]
    for index, end in enumerate(_DIAL_ENDS):

        def count(value: int, index: int = index) -> int:
            trial = [*dials[:index], value, *dials[index + 1 :]]
            return size_of(family(shape, *trial), shape, embedding)

        high = 1  # Doubling first keeps the networks that are counted near the wanted size.
        while high < end and count(high) <= parameters:
            high *= 2
        dials[index] = max(bisect_right(range(high), parameters, lo=high // 2, key=count) - 1, 0)
    return family(shape, *dials)


def sized(name: str, shape: tuple[int, ...], embedding: Embedding, parameters: int) -> BuiltIn:
    """The network `name` with `parameters`, to within 5%."""
    architecture = preset(name) or nearest_size(name, shape, embedding, parameters)
    count = size_of(architecture, shape, embedding)
    if abs(count - parameters) > TOLERANCE * parameters:
        raise UserError(
            f"For this data, the nearest that {name} comes to {parameters:,} parameters is {count:,}."
        )
    return architecture


def ladder(name: str, shape: tuple[int, ...], embedding: Embedding) -> Iterator[tuple[BuiltIn, float]]:
    """The sizes of `name` that a budget chooses among, each with the training images that it needs."""
    return _KINDS[name.partition(":")[0]].ladder(shape, partial(nearest_size, name, shape, embedding))
