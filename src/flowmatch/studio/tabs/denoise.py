"""`denoise`, again whenever the time changes."""

from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import gradio as gr

import flowmatch as fm
from flowmatch.api.denoise import WrittenDenoising
from flowmatch.core.errors import UserError
from flowmatch.models import Model
from flowmatch.outputs.denoised import LARGEST_ERROR
from flowmatch.studio import widgets
from flowmatch.studio.jobs import Job
from flowmatch.studio.outcome import Controls, Receipt, connect

_SHOWN = ("Picture", "Noisy input", "Estimate", f"Error, 0 to {LARGEST_ERROR}")


def build(studio: widgets.Studio, tab: gr.Tab) -> None:
    workspace, turn = studio.workspace, gr.State(0)
    with gr.Row():
        with gr.Column(scale=2):
            # Not a gr.Image, so that the file arrives as it was saved and flowmatch's own reader opens it.
            image = gr.File(label="Your picture", height=150)
            example = gr.Button("Try an example", size="sm")
            t = studio.fitted(_time)
            with gr.Row():
                prompt = studio.prompt(
                    "It shows", blank=lambda model: "Anything" if model.conditioning.has_null else None
                )
                seed = widgets.seed()
            controls = Controls("Denoise")
        with gr.Column(scale=3):
            with gr.Row():
                pictures = [widgets.picture(name, height=200, min_width=135) for name in _SHOWN]
            score = gr.Textbox(label="PSNR of the estimate", interactive=False)
            receipt = Receipt()

    def next_example(source: str, number: int) -> tuple[str, int]:
        studio.example(source, number).save(path := Path(mkdtemp(dir=workspace.scratch)) / "example.png")
        return str(path), number + 1

    def first_example(source: str, number: int, shown: str | None) -> object:
        return gr.skip() if shown or number else next_example(source, number)

    def start(source: str, image: str | None, t: float, prompt: str, seed: int) -> Job:
        if image is None:
            raise UserError("Upload a picture, or try an example.")
        file = workspace.uploads.file(image, Path(image).name)
        return workspace.call("denoise", source, file, at=t, prompt=prompt, seed=seed, steps=1)

    def show(written: WrittenDenoising) -> list[Any]:
        denoised = written.denoised
        assert denoised is not None
        (level,) = denoised.levels
        shown = map(fm.to_pillow, (denoised.image, level.noisy, level.one_step, denoised.error_map(level)))
        return [*shown, f"{denoised.psnr['one_step'][str(level.t)]:.1f} dB at t = {level.t:g}"]

    example.click(next_example, [studio.source, turn], [image, turn], show_progress="hidden")
    tab.select(first_example, [studio.source, turn, image], [image, turn], show_progress="hidden")
    inputs, changes = [studio.source, image, t, prompt, seed], [t.input, image.change, prompt.input]
    connect(workspace, controls, receipt, start, inputs, show, [*pictures, score], also_on=changes)


def _time(model: Model) -> gr.Slider:
    first = -(-model.span[0] // 0.01) / 100
    (value,) = (0.5,) if model.card.role.can_sample else model.card.role.denoising_times(())
    return gr.Slider(first, 0.99, value, step=0.01, label="t", info="0 is noise, and 1 the picture.")
