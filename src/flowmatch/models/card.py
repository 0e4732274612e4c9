"""Everything in a model file apart from its weights."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from flowmatch.core.settings import Fit, Settings
from flowmatch.core.tensor_files import read_header
from flowmatch.nets import Architecture
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler

FORMAT = 1


class Provenance(Settings):
    """How `train` made a model. It holds no paths, since the file is meant to be shared."""

    data: str
    fingerprint: str
    fit: Fit
    steps: int
    recipe: dict[str, Any]


class Card(Settings):
    format: Literal[1] = 1
    shape: tuple[Annotated[PositiveInt, Field(le=2**24)], ...]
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

    @staticmethod
    def read(path: Path) -> tuple["Card", int]:
        """The card of a model file, and its number of parameters."""
        header, parameters = read_header(path, "model", FORMAT)
        return Card.checked(header, str(path)), parameters
