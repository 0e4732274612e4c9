"""Everything in a model file apart from its weights."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny, field_validator, model_validator

from flowmatch.codecs.pixels import Pixels
from flowmatch.conditioning import Conditioning, from_stored
from flowmatch.core.settings import Fit, Settings
from flowmatch.core.tensor_files import read_header
from flowmatch.data import PixelFormat
from flowmatch.models.roles import AnyRole, Role
from flowmatch.nets import AnyArchitecture, Custom
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler

FORMAT = 2
MAX_VALUES = 2**26


class Provenance(Settings):
    """How `train` made a model. It holds no paths or names of data, since the file is shared."""

    fingerprint: str
    fit: Fit
    steps: int
    recipe: dict[str, Any]


class Card(Settings):
    format: Literal[2] = 2
    shape: Annotated[tuple[PositiveInt, ...], Field(max_length=8)]
    """Of one sample, as users give and get it."""
    codec: Pixels = Pixels()
    pixel_format: PixelFormat = PixelFormat()
    """How its training images were stored. New images are read, and results written, in the same way."""
    conditioning: Annotated[SerializeAsAny[Conditioning], BeforeValidator(from_stored)] = Conditioning()
    architecture: AnyArchitecture
    parameterization: str
    noise_scale: Literal[1] = 1
    role: AnyRole = Role()
    sampler: Sampler = Sampler()
    fitted: tuple[Fitted, ...] = ()
    """Solvers that were fitted to it, each for one number of steps and one guidance."""
    training: Provenance | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if not (isinstance(stored, dict) and stored.get("format") == 1):
            return stored
        card = stored | {"format": FORMAT}
        card["codec"] = {"clipped": card.pop("pixels", None)}
        if isinstance(training := card.get("training"), dict):
            card["training"] = {key: value for key, value in training.items() if key != "data"}
        classes, has_null = card.pop("classes", None), card.pop("unconditional", None)
        if classes != []:
            card["conditioning"] = {"kind": "classes", "names": classes, "has_null": has_null}
        if (time := card.pop("only_time", None)) is not None:
            card["role"] = {"kind": "denoiser", "time": time}
        if (guidance := card.pop("distilled_guidance", None)) is not None:
            steps = Sampler.model_validate(card.get("sampler")).steps
            card["role"] = {"kind": "student", "steps": steps, "guidance": guidance}
        return card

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
