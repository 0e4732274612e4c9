"""`anagram` and `hybrid`, and a closer look at one candidate."""

from typing import Any

import gradio as gr
from PIL import Image

import flowmatch as fm
from flowmatch.core.errors import UserError
from flowmatch.editing.factorizations import FACTORIZATIONS
from flowmatch.editing.views import VIEWS
from flowmatch.outputs.illusions import Illusions, WrittenIllusions
from flowmatch.studio import widgets
from flowmatch.studio.jobs import Job
from flowmatch.studio.outcome import Controls, Receipt, connect

_IN_WORDS = {
    "rotate_180": "Turned upside down",
    "frequency": "Shrunk, or from afar",
    "rotate_cw": "Turned right",
    "rotate_ccw": "Turned left",
    "flip": "Mirrored top to bottom",
    "negate": "As a negative",
    "color": "In grey",
    "motion": "In motion",
}


def build(studio: widgets.Studio, tab: gr.Tab) -> None:
    names = dict.fromkeys([*_IN_WORDS, *FACTORIZATIONS, *(name for name in VIEWS if name != "identity")])
    with gr.Row():
        with gr.Column(scale=2):
            first = studio.prompt("As it is, it shows")
            choices = [(_IN_WORDS.get(name, name.replace("_", " ").capitalize()), name) for name in names]
            view = gr.Dropdown(choices, label="Seen", filterable=False)
            second = studio.prompt("It then shows", turn=1)
            with gr.Row():
                seed = widgets.seed()
                count = studio.fitted(
                    lambda model: widgets.number("Candidates", 2 if model.card.architecture.is_slow else 8)
                )
            controls = Controls("Search")
        with gr.Column(scale=3):
            candidates = widgets.gallery("Candidates, best first. Pick one", preview=False)
            progress = gr.Slider(0, 1, 0, step=0.02, label="Turn or shrink it")
            with gr.Row():
                moved, animation = widgets.picture("By hand", 260), widgets.picture("By itself", 260)
            receipt = Receipt()
    found, rank = gr.State(), gr.State(0)

    def start(source: str, first: str, second: str, view: str, seed: int, count: int) -> Job:
        if not studio.workspace.model(source).conditioning.is_conditional:
            raise UserError("An illusion needs two classes. Train on a folder that has a subfolder for each.")
        options = {"seed": seed, "count": count}
        if view in FACTORIZATIONS:  # A hybrid's prompts begin with the one that is seen least.
            return studio.workspace.call("hybrid", source, prompt=[second, first], split=view, **options)
        return studio.workspace.call("anagram", source, prompt=[first, second], view=view, **options)

    def show(written: WrittenIllusions) -> list[Any]:
        ranked = enumerate(zip(sorted(written.images.glob("[0-9]*")), written.scores, strict=True), 1)
        shown = [(widgets.shown(path), f"#{place}: {score:.3f}") for place, (path, score) in ranked]
        return [shown, written, 0, 0, _frame(written.illusions, 0, 0), str(written.animation)]

    def pick(written: WrittenIllusions, progress: float, event: gr.SelectData) -> list[Any]:
        path = written.animation.parents[1] / f"animation-{event.index + 1}.gif"
        path.write_bytes(written.illusions.animation(event.index))
        return [event.index, _frame(written.illusions, event.index, progress), str(path)]

    def move(written: WrittenIllusions | None, rank: int, progress: float) -> Image.Image | None:
        return _frame(written.illusions, rank, progress) if written else None

    inputs = [studio.source, first, second, view, seed, count]
    outputs = [candidates, found, rank, progress, moved, animation]
    connect(studio.workspace, controls, receipt, start, inputs, show, outputs)
    candidates.select(pick, [found, progress], [rank, moved, animation], show_progress="hidden")
    progress.input(move, [found, rank, progress], moved, show_progress="hidden", trigger_mode="always_last")


def _frame(illusions: Illusions, rank: int, progress: float) -> Image.Image:
    return fm.to_pillow(illusions.scenes(rank)[-1].frame(progress))
