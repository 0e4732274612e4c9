"""`train`. It belongs to the server, so it goes on when its page is closed."""

import json
from collections.abc import Iterator
from concurrent.futures import CancelledError
from importlib.resources import files
from itertools import count, takewhile

import gradio as gr

import flowmatch as fm
from flowmatch.core.errors import UserError
from flowmatch.core.files import MODEL_FILE
from flowmatch.core.specs import positive
from flowmatch.outputs.pages import embed, framed
from flowmatch.outputs.run_page import loss_chart
from flowmatch.runs.report import loss_curves
from flowmatch.studio import widgets
from flowmatch.studio.jobs import Job
from flowmatch.studio.outcome import Controls, Receipt, Updates
from flowmatch.training.request import DEFAULT_MINUTES

# The .gitignore keeps the report, which shows training images, out of a later `hf upload`.
_DOWNLOADED = (MODEL_FILE, "README.md", "report.html", ".gitignore", "*.json*", "previews/*.png")
_UPLOADING = "uploading"
"""The drop zone's value until it is JSON: the parcels that `Uploads.data` takes."""


class Train:
    def __init__(self, studio: widgets.Studio, tab: gr.Tab) -> None:
        self.source, self.workspace = studio.source, studio.workspace
        self.trainings, self.runner = self.workspace.trainings, self.workspace.runner
        with gr.Row():
            with gr.Column(scale=2):
                dropped = _drop_zone()
                minutes = gr.Number(DEFAULT_MINUTES, label="Minutes")
                mirror = gr.Checkbox(label="Mirror half the images. Good for photos, but not for text")
                self.controls = Controls("Train", "Stop")
                self.name = gr.Dropdown([], label="Your trainings", filterable=False, interactive=True)
                self.resume = gr.Button("Resume", interactive=False)
            with gr.Column(scale=3):
                self.preview = widgets.picture("Preview", 260)
                self.loss = gr.HTML()
                self.receipt = Receipt()
        self.report = gr.HTML()

        outputs = [self.source, self.name, self.resume, self.preview, self.loss, self.report]
        outputs += [self.controls.start, *self.controls.parts, *self.receipt.parts]
        self.controls.start.click(self.begin, [dropped, minutes, mirror], outputs, show_progress="hidden")
        self.controls.cancel.click(self.runner.stop_training, show_progress="hidden")
        self.resume.click(self.go_on, self.name, outputs, show_progress="hidden")
        self.name.input(self.at_rest, self.name, outputs, show_progress="hidden")
        studio.page.load(self.catch_up, None, outputs, show_progress="hidden")

    def begin(self, arrived: str | None, minutes: float | None, mirror: bool) -> Iterator[Updates]:
        try:
            self.runner.require_free()
            if arrived == _UPLOADING:
                raise UserError("The upload is not finished yet.")
            minutes = positive("The minutes", minutes or 0)
            data = self.workspace.uploads.data(json.loads(arrived or "[]"))
            yield from self.go_on(self.trainings.add(data, minutes, mirror))
        except Exception as error:
            yield self.controls.failed(error)

    def go_on(self, name: str) -> Iterator[Updates]:
        try:
            yield from self.watch(self.trainings.start(name))
        except Exception as error:
            yield self.controls.failed(error)

    def catch_up(self) -> Iterator[Updates]:
        """For a page that has just been opened."""
        if self.runner.training:
            yield from self.watch(self.runner.training)
        else:
            yield self.at_rest(next(iter(self.trainings.names()), None))

    def watch(self, job: Job) -> Iterator[Updates]:
        name = job.folder.name
        # Seldom, once it is under way: the browser draws on the cores that train.
        for tick in takewhile(lambda tick: not job.ends_within(2 if tick else 0.2), count()):
            if tick == 0:
                cleared = {self.report: ""} | self.receipt.showing(job.command, None)
                yield self._choice(name, free=False) | cleared
            yield self.controls.working(job) | ({} if tick % 3 else self._curves(name))
        try:
            job.future.result()
            ending = self.controls.resting("Finished. The other tabs now use this model.", job)
        except CancelledError:
            ending = self.controls.resting("Stopped. Resume takes it on from here.")
        except Exception as error:
            ending = self.controls.failed(error)
        if (source := str(job.folder)) in self.trainings.models():
            ending[self.source] = gr.update(choices=self.workspace.models(), value=source)
        yield self.at_rest(name) | ending

    def at_rest(self, name: str | None) -> Updates:
        """A training as its folder shows it."""
        if name is None or name not in self.trainings.names():
            return self._choice(None, free=True)
        run = self.trainings.run(name)
        bundle = self.workspace.bundle(run.path, _DOWNLOADED) if run.model.exists() else None
        shown = self._curves(name) | {self.report: framed(run.report) if run.report.exists() else ""}
        receipt = self.receipt.showing(self.trainings.command(name), bundle)
        return self._choice(name, free=True) | self.controls.resting() | shown | receipt

    def _choice(self, name: str | None, free: bool) -> Updates:
        unfinished = name is not None and not self.trainings.run(name).report.exists()
        return {
            self.name: gr.update(choices=self.trainings.names(), value=name, interactive=free),
            self.controls.start: gr.update(interactive=free),
            self.resume: gr.update(interactive=free and unfinished),
        }

    def _curves(self, name: str) -> Updates:
        run = self.trainings.run(name)
        curves, sheet = loss_curves(run), max(run.preview(0).parent.glob("*.png"), default=None)
        chart = (
            f'<img class="loss" alt="Loss against step" src="{embed(loss_chart(curves))}">' if curves else ""
        )
        return {self.loss: chart, self.preview: sheet and fm.to_pillow(fm.read_image(sheet))}


def _drop_zone() -> gr.HTML:
    """Gradio's own upload forgets subfolders, which are the classes."""
    here = files("flowmatch.studio")
    return gr.HTML(
        html_template=(here / "drop_zone.html").read_text("utf-8"),
        js_on_load=(here / "drop_zone.js").read_text("utf-8"),
    )
