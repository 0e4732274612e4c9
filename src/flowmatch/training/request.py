"""What a user asks of a training run, checked and in the form that is stored."""

import re
from pathlib import PurePath
from typing import Any, Self

from pydantic import field_validator, model_validator

from flowmatch.core.settings import Settings
from flowmatch.core.spelling import command_line, option
from flowmatch.data import parse_size
from flowmatch.options.training import Training
from flowmatch.training.recipes import RECIPES

DEFAULT_MINUTES = 5.0


class Request(Settings, Training):
    """The options of `Training`, with each function as its name. The plan decides whatever is None."""

    fields_are_options = True

    classes: bool = True
    size: str | None = None
    autoencoder: str | None = None
    network: str | None = None
    weighting: str = "velocity"
    times: str = "uniform"

    @staticmethod
    def of(options: Training) -> "Request":
        given = {
            name: value for name in Request.model_fields if (value := getattr(options, name)) is not None
        }
        return Request.checked(
            given | ({} if options.size is None else {"size": "{}x{}".format(*parse_size(options.size))})
        )

    @model_validator(mode="before")
    @classmethod
    def _with_the_recipes_options(cls, values: Any) -> Any:
        recipe = isinstance(values, dict) and RECIPES.get(str(values.get("recipe")))
        return {**recipe.options, **values} if recipe else values

    @field_validator("recipe")
    @classmethod
    def _known(cls, recipe: str) -> str:
        if recipe not in RECIPES:
            raise ValueError(f"choose from {', '.join(RECIPES)}")
        return recipe

    @field_validator("size", "autoencoder", "network", "weighting", "times", mode="before")
    @classmethod
    def _as_text(cls, choice: Any) -> Any:
        if callable(choice):
            return f"{choice.__module__}:{getattr(choice, '__qualname__', type(choice).__qualname__)}"
        return str(choice) if isinstance(choice, int | PurePath) else choice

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
            raise ValueError(f"give either {option('minutes')} or {option('steps')}, not both")
        return self

    @property
    def seconds(self) -> float | None:
        """The time budget, unless the budget is in steps or the recipe has a length of its own."""
        counted = self.steps or (RECIPES[self.recipe].epochs and self.minutes is None)
        return None if counted else 60 * (self.minutes or DEFAULT_MINUTES)

    def command(self, data: object, options: dict[str, object]) -> str:
        """The `flowmatch train` command that asks for this, with further `options`."""
        return command_line("train", [data], options | self.model_dump(exclude_defaults=True))
