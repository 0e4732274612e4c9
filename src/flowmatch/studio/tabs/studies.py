"""The reports of finished studies."""

from pathlib import Path

import gradio as gr

from flowmatch.outputs.pages import framed
from flowmatch.studies.folders import REPORT_FILE, find_studies, stored_command
from flowmatch.studio import widgets
from flowmatch.studio.outcome import Receipt, Updates

_DOWNLOADED = (REPORT_FILE, "results.csv", "results.json", "figures/*.pdf", "tables/*.tex")
_NONE = """<p>There is no finished study in the folder <code>--studies</code>, or two levels below it.
This one takes a few minutes:</p><p><code>flowmatch study gaussian --out runs/gaussian</code></p>"""


def build(studio: widgets.Studio, tab: gr.Tab) -> None:
    workspace = studio.workspace
    with gr.Row():
        choice = gr.Dropdown([], label="Study", filterable=False, interactive=True, scale=2)
        with gr.Column(scale=3):
            receipt = Receipt()
    report = gr.HTML()

    def show(chosen: str | None) -> Updates:
        names = [str(folder) for folder in find_studies(workspace.studies)]
        if not names:
            return {choice: gr.update(choices=[], value=None), report: _NONE} | receipt.showing("", None)
        folder = Path(chosen if chosen in names else names[0])
        updates = {
            choice: gr.update(choices=names, value=str(folder)),
            report: framed(folder / REPORT_FILE, "85vh"),
        }
        return updates | receipt.showing(stored_command(folder), workspace.bundle(folder, _DOWNLOADED))

    gr.on([tab.select, choice.input], show, choice, [choice, report, *receipt.parts], show_progress="hidden")
