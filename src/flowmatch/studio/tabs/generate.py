"""`sample`, with the images shown as they form."""

import gradio as gr

from flowmatch.api.sample import WrittenSamples, usual_count
from flowmatch.studio import widgets
from flowmatch.studio.jobs import Job
from flowmatch.studio.outcome import Controls, Receipt, connect


def build(studio: widgets.Studio, tab: gr.Tab) -> None:
    with gr.Row():
        with gr.Column(scale=2):
            prompt, guidance = (
                studio.prompt(
                    "Prompt", blank=lambda model: None if model.conditioning.takes_text else "Every class"
                ),
                studio.guidance(),
            )
            with gr.Row():
                seed = widgets.seed()
                count = studio.fitted(
                    lambda model: widgets.number("Images", usual_count(model, min(len(model.prompts), 20)))
                )
                steps = studio.fitted(lambda model: widgets.number("Steps", model.sampler.steps))
            controls = Controls("Generate")
        with gr.Column(scale=3):
            grid = widgets.picture("Images")
            forming = widgets.picture("On the way, beside the estimate of the end", height=220)
            receipt = Receipt()

    def start(source: str, prompt: str, guidance: float, seed: int, count: int, steps: int) -> Job:
        return studio.workspace.call(
            "sample",
            source,
            prompt=prompt,
            guidance=guidance,
            seed=seed,
            count=count,
            steps=steps,
            animate=True,
        )

    def show(written: WrittenSamples) -> list[str]:
        return [str(written.grid), str(written.animation)]

    inputs = [studio.source, prompt, guidance, seed, count, steps]
    connect(studio.workspace, controls, receipt, start, inputs, show, [grid, forming], forming=forming)
