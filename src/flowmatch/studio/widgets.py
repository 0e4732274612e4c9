"""Controls that several tabs share, and that follow the chosen model."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any, TypeVar

import gradio as gr
from PIL import Image

import flowmatch as fm
from flowmatch.core.errors import FlowmatchError
from flowmatch.core.pictures import enlarged
from flowmatch.data import Picture
from flowmatch.lessons.pictures import usual_pictures
from flowmatch.models import Model
from flowmatch.studio.workspace import Workspace

Component = TypeVar("Component")

CANVAS_SIDE = 448

_LARGEST_CANVAS = 768
_TEXTS = ("an oil painting of a fox", "an oil painting of a mountain village")
_DIGITS = ("2", "7")
"""They make a good illusion."""


class Studio:
    """What a tab is built on: the workspace, and the choice of model above all tabs."""

    def __init__(self, workspace: Workspace, page: gr.Blocks) -> None:
        self.workspace, self.page = workspace, page
        self.source = gr.Dropdown(workspace.models(), label="Model", filterable=False, scale=3, min_width=280)
        self._makers: dict[Any, Callable[[Model], Any]] = {}

    def fitted(self, make: Callable[[Model], Component]) -> Component:
        """A component that is made again for each model that is chosen."""
        component = make(self.workspace.model(self.workspace.first))
        self._makers[component] = make
        return component

    def follow_model(self) -> None:
        """Call it once every tab is built."""

        def refit(source: str) -> list[Any]:
            try:
                model = self.workspace.model(source)
            except FlowmatchError as error:
                raise gr.Error(escape(str(error)), print_exception=False) from None  # A toast is HTML.
            return [make(model) for make in self._makers.values()]

        self.page.load(lambda: gr.update(choices=self.workspace.models()), None, self.source)
        self.source.change(refit, self.source, list(self._makers), show_progress="hidden")

    def prompt(
        self, label: str, turn: int = 0, blank: Callable[[Model], str | None] = lambda _: None
    ) -> gr.Dropdown:
        """A class or a text. It starts at the choice that `blank` names, for none, or else at an example."""

        def make(model: Model) -> gr.Dropdown:
            names = _TEXTS if model.conditioning.takes_text else model.classes
            nothing = blank(model) if names else "This model has no classes"
            choices = ([(nothing, "")] if nothing else []) + [(name, name) for name in names]
            examples = _DIGITS if {*_DIGITS} <= {*names} else names
            value = "" if nothing else examples[turn % len(examples)]
            return gr.Dropdown(
                choices, value=value, allow_custom_value=bool(model.conditioning.takes_text), label=label
            )

        return self.fitted(make)

    def guidance(self) -> gr.Slider:
        def make(model: Model) -> gr.Slider:
            free = model.conditioning.can_guide
            value = model.card.role.folded_guidance or model.sampler.guidance
            return gr.Slider(0, max(10, value), value, step=0.1, interactive=free, label="Guidance")

        return self.fitted(make)

    def example(self, source: str, number: int) -> Image.Image:
        """One of the course's pictures that suit the model."""
        pictures = list(usual_pictures(self.workspace.model(source).shape).values())
        return paintable(pictures[number % len(pictures)])


def paintable(source: Picture) -> Image.Image:
    """Upright, and neither too small to paint on nor so large that the canvas crawls."""
    picture = fm.to_pillow(fm.read_image(source))
    picture.thumbnail((_LARGEST_CANVAS, _LARGEST_CANVAS), Image.Resampling.LANCZOS)
    return enlarged(picture, CANVAS_SIDE, smooth=True)


def shown(path: Path) -> str | Image.Image:
    """A result for a gallery. Browsers cannot draw a TIFF, so one is stretched to fill an 8-bit picture."""
    if path.suffix == ".png":
        return str(path)
    from tifffile import imread

    values = imread(path)
    return fm.to_pillow(fm.read_image(values, value_range=(values.min(), values.max() + 1e-9)), alpha=False)


def number(label: str, value: int) -> gr.Number:
    return gr.Number(value, precision=0, label=label, min_width=80)


def seed() -> gr.Number:
    return number("Seed", 0)


def picture(label: str, height: int = 320, min_width: int = 160) -> gr.Image:
    """A result, enlarged to its box without blurring."""
    return gr.Image(
        label=label,
        interactive=False,
        format="png",
        buttons=["download"],
        height=height,
        min_width=min_width,
        elem_classes="result",
    )


def gallery(label: str, preview: bool = True) -> gr.Gallery:
    return gr.Gallery(
        label=label,
        columns=4,
        allow_preview=preview,
        buttons=["download"],
        height="auto",
        object_fit="contain",
        interactive=False,
        elem_classes="result",
    )
