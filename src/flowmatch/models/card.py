"""Everything in a model file apart from its weights."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from flowmatch.core.settings import Fit, Settings
from flowmatch.core.tensor_files import read_header
from flowmatch.nets import Architecture, Custom
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler

FORMAT = 1
MAX_VALUES = 2**26


class Provenance(Settings):
    """How `train` made a model. It holds no paths, since the file is meant to be shared."""

    data: str
    fingerprint: str
    fit: Fit
    steps: int
    recipe: dict[str, Any]


class Card(Settings):
    format: Literal[1] = 1
    shape: Annotated[tuple[PositiveInt, ...], Field(max_length=8)]
    classes: tuple[str, ...]
    unconditional: bool
    pixels: bool
    architecture: Architecture
    parameterization: str
    noise_scale: Literal[1] = 1
    sampler: Sampler
    training: Provenance | None
    fitted: tuple[Fitted, ...] = ()
    distilled_guidance: float | None = None
    only_time: Annotated[float, Field(ge=0, lt=1)] | None = None

    @field_validator("shape")
    @classmethod
    def _within_limits(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        if math.prod(shape) > MAX_VALUES:
            raise ValueError(f"a sample may have at most {MAX_VALUES:,} values")
        return shape

    @model_validator(mode="after")
    def _images_for_our_networks(self) -> Self:
        if len(self.shape) != 3 and not isinstance(self.architecture, Custom):
            raise ValueError("its network takes images, so its shape needs three numbers")
        return self

    @staticmethod
    def read(path: Path) -> tuple["Card", int]:
        """The card of a model file, and its number of parameters."""
        header, parameters = read_header(path, "model", FORMAT)
        return Card.checked(header, str(path)), parameters
