"""What a user asks of a training run. Whatever is None is decided by the plan."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from flowmatch.core.settings import Fit, Settings
from flowmatch.core.spelling import command_line
from flowmatch.training.course_recipes import COURSE_RECIPES

DEFAULT_MINUTES = 5.0


class Request(Settings):
    """The options that decide a run's result, and so must not change when it is resumed.

    Attributes:
        minutes: Wall-clock time for the whole command. The default is 5, or a course recipe's epochs.
        steps: Number of updates, in place of --minutes; nothing then depends on a clock.
        size: Image size, as 64 or HxW. By default small images keep theirs, and the budget sizes photos.
        fit: Crop the centre of each picture, or pad it to keep all of it.
        classes: Whether to use the data's classes.
        value_range: The values of black and white, for data stored as floats.
        grey: Convert colour images to grey.
        limit: Train on only this many of the images.
        mirror: Flip half the images left to right. Not for digits or text.
        seed: Decides the initial weights, the data order and all noise.
        recipe: fast; plain, for Adam at a constant rate with no further tricks; or the course's
            course-denoiser, course-pure-noise, course-time, course-class or course-class-constant.
        network: compact, unet, unet:torchcfm, unet:ho, vit:PATCH, mlp, course-class[:WIDTH] and its kin, or
            your own as package.module:name.
        parameters: The size of a built-in network, such as 500k or 2M. By default the budget decides.
        parameterization: What the network predicts: bounded, preconditioned, clean, velocity or noise.
        weighting: The loss weight, such as velocity, noise, clean, power:3, or package.module:name.
        times: Training times: uniform, logit-normal:MEAN,STD, shifted:SHIFT, fixed:T, or package.module:name.
        pairing: Pair noise with images independently, or by minibatch optimal transport.
        class_dropout: Share of images trained without their class, which guidance needs.
        batch_size: Images per update.
        learning_rate: The peak learning rate.
        snapshots: Keep the model in stages/ this many times, at equal intervals.
        precision: Of the network. By default bfloat16 where it is native.
    """

    minutes: Annotated[float | None, Field(gt=0, le=1e6)] = None
    steps: Annotated[int | None, Field(gt=0, le=10**9)] = None
    size: str | None = None
    fit: Fit | None = None
    classes: bool = True
    value_range: tuple[float, float] | None = None
    grey: bool = False
    limit: Annotated[int | None, Field(gt=0)] = None
    mirror: bool = False
    seed: Annotated[int, Field(ge=0)] = 0
    recipe: str = "fast"
    network: str | None = None
    parameters: str | int | None = None
    parameterization: str | None = None
    weighting: str = "velocity"
    times: str = "uniform"
    pairing: Literal["independent", "ot"] = "independent"
    class_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    batch_size: Annotated[int | None, Field(gt=0, le=65_536)] = None
    learning_rate: Annotated[float | None, Field(gt=0)] = None
    snapshots: Annotated[int | None, Field(gt=1, le=1000)] = None
    precision: Literal["float32", "bfloat16"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_the_recipes_options(cls, values: Any) -> Any:
        course = COURSE_RECIPES.get(str(values.get("recipe"))) if isinstance(values, dict) else None
        if course is None:
            return values
        given = {
            name
            for name, field in cls.model_fields.items()
            if values.get(name, field.default) != field.default
        }
        return values | {name: value for name, value in course.options.items() if name not in given}

    @field_validator("recipe")
    @classmethod
    def _known(cls, recipe: str) -> str:
        if recipe not in (names := ["fast", "plain", *COURSE_RECIPES]):
            raise ValueError(f"choose from {', '.join(names)}")
        return recipe

    @field_validator("size", mode="before")
    @classmethod
    def _as_text(cls, size: object) -> object:
        return str(size) if isinstance(size, int) else size

    @field_validator("weighting")
    @classmethod
    def _one_spelling(cls, weighting: str) -> str:
        return "noise" if weighting == "snr" else weighting

    @field_validator("parameters")
    @classmethod
    def _as_count(cls, parameters: str | int | None) -> int | None:
        if parameters is None:
            return None
        match = re.fullmatch(r"(\d+(?:\.\d+)?)([kmb]?)", str(parameters).lower())
        count = round(float(match[1]) * 1000 ** " kmb".index(match[2] or " ")) if match else 0
        if not 0 < count <= 2e9:
            raise ValueError("give a count of up to 2B, such as 500k or 2M")
        return count

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes is not None and self.steps is not None:
            raise ValueError("give either --minutes or --steps, not both")
        return self

    @property
    def seconds(self) -> float | None:
        """The time budget, unless the budget is in steps or the recipe has a length of its own."""
        counted = self.steps or (self.recipe in COURSE_RECIPES and self.minutes is None)
        return None if counted else 60 * (self.minutes or DEFAULT_MINUTES)

    def command(self, data: object, options: dict[str, object]) -> str:
        """The `flowmatch train` command that asks for this, with further `options`."""
        return command_line("train", [data], options | self.model_dump(exclude_defaults=True))
