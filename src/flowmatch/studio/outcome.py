"""What every tab shows of its work: progress or a message, the command, and a download."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
from torch import Tensor

from flowmatch.core.errors import explained
from flowmatch.core.pictures import MOST_SHOWN, to_pillow
from flowmatch.studio.jobs import Job, in_studio
from flowmatch.studio.workspace import Workspace

Updates = dict[Any, Any]
"""New values, by the component that gets them."""

_SECONDS_BETWEEN_UPDATES = 0.5  # Each costs the browser work, on cores that the job may need.


class Receipt:
    """The command that repeats a result, and its files."""

    def __init__(self) -> None:
        self.command = gr.Textbox(
            label="The command that repeats this", buttons=["copy"], interactive=False, elem_classes="command"
        )
        self.download = gr.DownloadButton("Download", interactive=False)
        self.parts = [self.command, self.download]

    def showing(self, command: str, bundle: Path | None) -> Updates:
        file = gr.update(value=bundle and str(bundle), interactive=bool(bundle))
        return {self.command: command, self.download: file}


class Controls:
    """A button that starts a job, one that cancels it, and a line on how it goes."""

    def __init__(self, start: str, cancel: str = "Cancel") -> None:
        with gr.Row():
            self.start = gr.Button(start, variant="primary", min_width=100)
            self.cancel = gr.Button(cancel, interactive=False, min_width=100)
        self.status = gr.HTML(elem_classes="status")
        self.parts = [self.cancel, self.status]

    def working(self, job: Job) -> Updates:
        if job.cancelled or not (progress := job.progress):
            line = f"<progress></progress>{'Stopping' if job.cancelled else 'Starting'}"
        else:
            text = f"{progress.task}: {progress.done:,} of {progress.total:,}  {progress.detail}"
            line = f'<progress value="{progress.done}" max="{progress.total}"></progress>{escape(text)}'
        return {self.status: line + _notices(job), self.cancel: gr.update(interactive=True)}

    def resting(self, text: str = "", job: Job | None = None) -> Updates:
        return {self.status: escape(text) + _notices(job), self.cancel: gr.update(interactive=False)}

    def failed(self, error: Exception) -> Updates:
        if isinstance(error, CancelledError):
            return self.resting("Cancelled.")
        if (failure := explained(error)) is None:
            traceback.print_exception(error)
        text = (
            failure.spelled(in_studio)
            if failure
            else "flowmatch failed unexpectedly. The terminal has the details."
        )
        return self.resting() | {self.status: f'<p role="alert">{escape(text)}</p>'}


def connect(
    workspace: Workspace,
    controls: Controls,
    receipt: Receipt,
    start: Callable[..., Job],
    inputs: Sequence[Any],
    show: Callable[[Any], Sequence[Any]],
    outputs: Sequence[Any],
    also_on: Sequence[Any] = (),
    forming: gr.Image | None = None,
) -> None:
    """Give `inputs` to `start`, and the job's result to `show`, which returns a value for each output."""
    current = gr.State()

    def follow(*values: Any) -> Iterator[Updates]:
        job = None
        try:
            job = start(*values)
            while not job.ends_within(_SECONDS_BETWEEN_UPDATES):
                updates = controls.working(job) | {current: job}
                if forming and job.progress and isinstance(images := job.progress.images, Tensor):
                    updates[forming] = to_pillow(images[:MOST_SHOWN])
                yield updates
            shown = dict(zip(outputs, show(job.future.result()), strict=True))
            yield shown | controls.resting() | receipt.showing(job.command, workspace.bundle(job.folder))
        except Exception as error:
            yield controls.failed(error) | ({forming: None} if forming and job else {})
        finally:
            if job:
                job.cancel()  # If the page was closed, nobody is waiting for it.

    everything = [*outputs, *controls.parts, *receipt.parts, current]
    gr.on(
        [controls.start.click, *also_on],
        follow,
        inputs,
        everything,
        show_progress="hidden",
        trigger_mode="always_last" if also_on else "once",
    )
    controls.cancel.click(lambda job: job and job.cancel(), current, show_progress="hidden")


def _notices(job: Job | None) -> str:
    return "".join(f'<p class="notice">{escape(text)}</p>' for text in job.notices) if job else ""
