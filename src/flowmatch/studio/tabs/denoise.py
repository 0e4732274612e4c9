"""`denoise`, again whenever the time changes."""

from pathlib import Path
from typing import Any

import gradio as gr

import flowmatch as fm
from flowmatch.commands.denoising import WrittenDenoising
from flowmatch.core.errors import UserError
from flowmatch.models import Model
from flowmatch.reports.denoising_plates import LARGEST_ERROR
from flowmatch.studio import widgets
from flowmatch.studio.jobs import Job
from flowmatch.studio.outcome import Controls, Receipt, connect


def build(studio: widgets.Studio, tab: gr.Tab) -> None:
    workspace = studio.workspace
    with gr.Row():
        with gr.Column(scale=2):
            # Without a mode, the file arrives as it was saved, and flowmatch's own reader opens it.
            image = gr.Image(
                type="filepath",
                image_mode=None,
                format="png",
                sources=["upload"],
                label="Picture",
                height=200,
                elem_classes="result",
            )
            example = gr.Button("Use one of the model's images", size="sm")
            t = studio.fitted(_time)
            with gr.Row():
                prompt, seed = studio.prompt("It shows", blank="No class"), widgets.seed()
            controls = Controls("Denoise")
        with gr.Column(scale=3):
            with gr.Row():
                names = ("Noisy input", "Estimate", f"Error, 0 to {LARGEST_ERROR}")
                pictures = [widgets.picture(name, height=240, min_width=140) for name in names]
            score = gr.Textbox(label="PSNR of the estimate", interactive=False)
            receipt = Receipt()

    def start(source: str, image: str | None, t: float, prompt: str, seed: int) -> Job:
        if image is None:
            raise UserError("Upload a picture, or use one of the model's images.")
        file = workspace.uploads.file(image, Path(image).name)
        return workspace.call("denoise", source, file, at=t, prompt=prompt, seed=seed, steps=1)

    def show(written: WrittenDenoising) -> list[Any]:
        assert written.denoised is not None
        (level,), psnr = written.denoised.levels, written.denoised.psnr["one_step"]
        shown = map(fm.to_pillow, (level.noisy, level.one_step, written.denoised.error_map(level)))
        return [*shown, f"{psnr[str(level.t)]:.1f} dB at t = {level.t:g}"]

    example.click(studio.example, [studio.source, seed], image)
    tab.select(
        lambda source, seed, shown: (
            gr.skip() if shown or workspace.runner.is_training else studio.example(source, seed)
        ),
        [studio.source, seed, image],
        image,
    )
    inputs, changes = [studio.source, image, t, prompt, seed], [t.input, image.change, prompt.input]
    connect(workspace, controls, receipt, start, inputs, show, [*pictures, score], also_on=changes)


def _time(model: Model) -> gr.Slider:
    first = -(-model.span[0] // 0.01) / 100
    value = 0.5 if model.only_time is None else model.only_time
    return gr.Slider(first, 0.99, value, step=0.01, label="t", info="0 is noise, and 1 the picture.")
