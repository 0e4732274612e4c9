"""The page: a choice of model above six tabs."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import gradio as gr

from flowmatch.studio.tabs import denoise, edit, generate, illusions, studies, train
from flowmatch.studio.widgets import Studio
from flowmatch.studio.workspace import Workspace

TABS: dict[str, Callable[[Studio, gr.Tab], object]] = {
    "Generate": generate.build,
    "Denoise": denoise.build,
    "Edit": edit.build,
    "Illusions": illusions.build,
    "Train": train.Train,
    "Studies": studies.build,
}
LOOK: dict[str, Any] = {
    "theme": gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]).set(
        body_text_color_subdued="*neutral_500"
    ),
    "css": (files("flowmatch.studio") / "studio.css").read_text("utf-8"),
    "footer_links": [],
}


def build_page(workspace: Workspace) -> gr.Blocks:
    with gr.Blocks(title="flowmatch studio", analytics_enabled=False) as page:
        with gr.Row(equal_height=True):
            with gr.Column(scale=2, min_width=280):
                gr.HTML("<h1>flowmatch studio</h1>")
            studio = Studio(workspace, page)
        for name, build in TABS.items():
            with gr.Tab(name) as tab:
                build(studio, tab)
        studio.follow_model()
    for event in page.fns.values():
        # Gradio puts a description of its API, with the names of models and classes, even on the login page.
        event.api_visibility = "private"
    return page.queue(default_concurrency_limit=None)  # The runner does the queueing.
