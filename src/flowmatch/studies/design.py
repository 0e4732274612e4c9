"""A study file: a base run, the axes to vary, seeds and metrics."""

import math
import tomllib
from collections.abc import Mapping
from itertools import product
from pathlib import PurePath
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from flowmatch.core.errors import UserError, unknown
from flowmatch.core.files import PathLike
from flowmatch.core.settings import Scale, Settings
from flowmatch.data import BUILT_IN_NAMES
from flowmatch.evaluation.scoring import Scoring
from flowmatch.sampling.sampler import Sampler
from flowmatch.studies.catalogue import study_text
from flowmatch.training.request import Request

Level = str | bool | int | float
Options = dict[str, Any]
Point = tuple[Level, ...]
"""A setting's value on each axis."""

MAX_CELLS = 10_000
VARIANT = "variant"
PAPER_DEFAULTS: Options = {
    "recipe": "plain",
    "network": "unet",
    "parameterization": "velocity",
    "classes": False,
}
"""What a study does not say. The plain recipe has uniform times, and none of the default's tricks."""

_OVERLAYS = ("quick", "full", *BUILT_IN_NAMES)
_OPTIONS = ["data", *(name for name in Request.model_fields if name not in ("seed", "autoencoder"))]


class Recommend(Settings):
    """End with a `train` command for `minutes`. Each cell gets `share` of that, on one core or GPU."""

    minutes: PositiveFloat = 5
    share: PositiveFloat = 0.5


class Setting(NamedTuple):
    """One combination: where it stands on each axis, and the options of its runs."""

    levels: dict[str, Level]
    options: Options


class Design(Settings):
    title: str = "A study"
    question: str = ""
    seeds: Annotated[int, Field(gt=0, le=1000)] = 1
    base: Options = Field(default_factory=dict)
    axes: dict[str, Annotated[list[Level], Field(min_length=1)]] = Field(default_factory=dict)
    """Options and their values. Every combination is run."""
    extra: list[dict[str, Level]] = Field(default_factory=list)
    """Further combinations, each with a value for every axis."""
    variants: dict[str, Options] = Field(default_factory=dict)
    """Named sets of options, as one more axis."""
    compare: str | None = None
    """The axis along which differences are taken. By default the first."""
    reference: Level | None = None
    """The value on that axis that the others are set against. By default the first."""
    evaluate: Scoring = Scoring()
    sampler: Sampler = Sampler()
    recommend: Recommend | None = None

    @field_validator("axes", "extra", mode="before")
    @classmethod
    def _one_spelling(cls, value: Any) -> Any:
        """Results say `noise`, never its alias `snr`."""
        if isinstance(value, dict):
            return value | {key: cls._one_spelling(value[key]) for key in value.keys() & {"weighting"}}
        if isinstance(value, list):
            return list(map(cls._one_spelling, value))
        return "noise" if value == "snr" else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        axes = self.all_axes
        if not axes:
            raise ValueError("give [axes] or [variants] something to vary")
        for name, levels in axes.items():
            if len(set(levels)) < len(levels):
                raise ValueError(f"the axis {name} lists a value twice")
        if any(extra.keys() != axes.keys() for extra in self.extra):
            raise ValueError(f"each [[extra]] needs exactly the keys {', '.join(axes)}")
        if self.compared not in axes:
            raise ValueError(f"compare must be one of the axes: {', '.join(axes)}")
        if self.baseline not in axes[self.compared]:
            raise ValueError(f"reference must be one of the values of {self.compared}")
        if (math.prod(map(len, axes.values())) + len(self.extra)) * self.seeds > MAX_CELLS:
            raise ValueError(f"a study may have at most {MAX_CELLS:,} cells")
        return self

    @property
    def all_axes(self) -> dict[str, list[Level]]:
        return {VARIANT: [*self.variants], **self.axes} if self.variants else self.axes

    @property
    def compared(self) -> str:
        return self.compare or next(iter(self.all_axes))

    @property
    def baseline(self) -> Level:
        if self.reference is None:
            return self.all_axes[self.compared][0]
        return self._one_spelling(self.reference) if self.compared == "weighting" else self.reference

    def settings(self) -> list[Setting]:
        axes = self.all_axes
        points = [dict(zip(axes, levels, strict=True)) for levels in product(*axes.values())]
        points += [{name: extra[name] for name in axes} for extra in self.extra if extra not in points]
        return [Setting(point, self._options(point)) for point in points]

    def _options(self, point: dict[str, Level]) -> Options:
        variant = self.variants[str(point[VARIANT])] if self.variants else {}
        return PAPER_DEFAULTS | self.base | variant | {name: point[name] for name in self.axes}


def read_design(source: PathLike, scale: Scale, data: str | None = None) -> Design:
    """The study at one scale. `[when.X]` applies if X is the data's name, and then if it is the scale."""
    try:
        document = tomllib.loads(study_text(source))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " In a Windows path, write / or use 'single quotes'." if "\\" in study_text(source) else ""
        raise UserError(f"{source} is not valid TOML: {error}.{hint}") from None
    overlays = document.pop("when", {})
    if not (isinstance(overlays, dict) and all(isinstance(each, dict) for each in overlays.values())):
        raise UserError(f"In {source}, `when` must hold tables, such as [when.quick.base].")
    # Every overlay is checked, so that a slip does not wait for the day when it applies.
    _checked(document, str(source))
    for overlay in overlays.values():
        _checked(_overlaid(document, overlay), str(source))
    if stray := [name for name in overlays if name not in _OVERLAYS]:
        raise unknown(f"table in {source},", f"when.{stray[0]}", [f"when.{name}" for name in _OVERLAYS])
    named = PurePath(str(data or document.get("base", {}).get("data"))).stem.lower()
    for name in (named if named in BUILT_IN_NAMES else None, scale):
        document = _overlaid(document, overlays.get(name, {}))
    if data is not None:
        varied = "data" in document.get("axes", {})
        document = _overlaid(document, {"axes": {"data": [data]}} if varied else {"base": {"data": data}})
    return _checked(document, str(source))


def _checked(document: Mapping[str, Any], source: str) -> Design:
    design = Design.checked(document, source)
    for options in (design.base, design.axes, *design.variants.values()):
        for name in options:
            if name not in _OPTIONS:
                raise unknown(f"key in {source},", name, _OPTIONS)
    return design


def _overlaid(document: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key; anything else is replaced."""
    merged = dict(document)
    for key, value in overlay.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    return merged
