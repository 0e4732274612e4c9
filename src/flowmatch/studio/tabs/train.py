"""`train`. It belongs to the server, so it goes on when its page is closed."""

import json
from collections.abc import Iterator
from concurrent.futures import CancelledError
from importlib.resources import files
from itertools import count

import gradio as gr
import pandas as pd

import flowmatch as fm
from flowmatch.core.errors import UserError
from flowmatch.core.specs import positive
from flowmatch.reports.inline import framed
from flowmatch.studio import widgets
from flowmatch.studio.jobs import Job
from flowmatch.studio.outcome import Controls, Receipt, Updates

_DOWNLOADED = ("model.safetensors", "README.md", "report.html", "metrics.jsonl", "previews/*.png")
_CURVES = {"loss": "training", "held_out_loss": "held-out"}
_MOST_POINTS = 400
_UPLOADING = "uploading"
"""The drop zone's value until it is JSON: where each file arrived, by its name."""


def build(studio: widgets.Studio, tab: gr.Tab) -> None:
    workspace, runner = studio.workspace, studio.workspace.runner
    with gr.Row():
        with gr.Column(scale=2):
            dropped = _drop_zone()
            minutes = gr.Number(5, label="Minutes")
            mirror = gr.Checkbox(label="Mirror half the images. Good for photos, but not for text")
            controls = Controls("Train", "Stop")
            name = gr.Dropdown([], label="Your trainings", filterable=False, interactive=True)
            resume = gr.Button("Resume", interactive=False)
        with gr.Column(scale=3):
            preview = widgets.picture("Preview", 260)
            loss = gr.LinePlot(x="step", y="loss", color="images", label="Loss", height=300)
            receipt = Receipt()
    report = gr.HTML()
    outputs = [
        name,
        resume,
        preview,
        loss,
        report,
        studio.source,
        controls.start,
        *controls.parts,
        *receipt.parts,
    ]

    def curves(chosen: str) -> Updates:
        run = workspace.run(chosen)
        log, sheets = run.read_metrics(), sorted(run.preview(0).parent.glob("*.png"))
        points = []
        for key, label in _CURVES.items():
            curve = [(line["step"], line[key], label) for line in log if line.get(key)]
            points += curve[:: len(curve) // _MOST_POINTS + 1]
        return {
            loss: pd.DataFrame(points, columns=["step", "loss", "images"]) if points else None,
            preview: fm.to_pillow(fm.read_image(sheets[-1])) if sheets else None,
        }

    def at_rest(chosen: str | None) -> Updates:
        """A training as its folder shows it."""
        names = workspace.trainings()
        chosen = chosen if chosen in names else None
        updates: Updates = {name: gr.update(choices=names, value=chosen, interactive=True)}
        updates |= {controls.start: gr.update(interactive=True), resume: gr.update(interactive=False)}
        if chosen is None:
            return updates
        run = workspace.run(chosen)
        finished = run.report.exists()
        bundle = workspace.bundle(run.path, _DOWNLOADED) if run.model.exists() else None
        updates |= {
            resume: gr.update(interactive=not finished),
            report: framed(run.report) if finished else "",
        }
        return updates | curves(chosen) | receipt.showing(workspace.training_command(chosen), bundle)

    def follow() -> Iterator[Updates]:
        if not ((job := runner.training) and runner.is_training):
            yield at_rest(next(iter(workspace.trainings()), None))
            return
        yield from watch(job)

    def watch(job: Job) -> Iterator[Updates]:
        chosen, busy = job.folder.name, gr.update(interactive=False)
        opening = {name: busy | {"choices": workspace.trainings(), "value": chosen}, report: ""}
        opening |= {controls.start: dict(busy), resume: dict(busy)} | receipt.showing(job.command, None)
        yield opening | controls.working(job)
        ticks = count()
        while not job.ends_within(0.5):
            yield controls.working(job) | ({} if next(ticks) % 4 else curves(chosen))
        try:
            job.future.result()
            ending = controls.resting("Finished. The other tabs now use this model.", job)
        except CancelledError:
            ending = controls.resting("Stopped. Resume takes it on from here.")
        except Exception as error:
            ending = controls.failed(error)
        if (source := str(job.folder)) in workspace.models():
            ending[studio.source] = gr.update(choices=workspace.models(), value=source)
        yield at_rest(chosen) | ending

    def begin(arrived: str | None, minutes: float | None, mirror: bool) -> Iterator[Updates]:
        try:
            runner.require_free()
            if arrived == _UPLOADING:
                raise UserError("The upload is not finished yet.")
            minutes = positive("The minutes", minutes or 0)
            data = workspace.uploads.data(json.loads(arrived or "{}"))
            yield from watch(workspace.train(workspace.add_training(data, minutes, mirror)))
        except Exception as error:
            yield controls.failed(error)

    def go_on(chosen: str) -> Iterator[Updates]:
        try:
            yield from watch(workspace.train(chosen))
        except Exception as error:
            yield controls.failed(error)

    controls.start.click(begin, [dropped, minutes, mirror], outputs, show_progress="hidden")
    resume.click(go_on, name, outputs, show_progress="hidden")
    controls.cancel.click(runner.stop_training, show_progress="hidden")
    name.input(lambda chosen: at_rest(chosen) | controls.resting(), name, outputs, show_progress="hidden")
    studio.page.load(follow, None, outputs, show_progress="hidden")


def _drop_zone() -> gr.HTML:
    """Gradio's own upload forgets subfolders, which are the classes."""
    here = files("flowmatch.studio")
    return gr.HTML(
        html_template=(here / "drop_zone.html").read_text("utf-8"),
        js_on_load=(here / "drop_zone.js").read_text("utf-8"),
    )
