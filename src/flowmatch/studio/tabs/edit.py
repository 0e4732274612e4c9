"""`edit`, on a picture that is uploaded or drawn, and within a painted mask."""

from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from flowmatch.api.edit import WrittenEdits
from flowmatch.core.errors import UserError
from flowmatch.editing.edits import comparable_time
from flowmatch.models import Model
from flowmatch.studio import widgets
from flowmatch.studio.jobs import Job
from flowmatch.studio.outcome import Controls, Receipt, Updates, connect

_DRAW, _MASK = "Draws on the picture", "Marks what to redraw"
_COLOURS = ["#ffffff", "#000000", "#d7301f", "#f2c200", "#2e8b3d", "#3a7bd5", "#7a4b22"]
_MASK_COLOUR = "#ff00c8"
_USUAL_START_AT_512 = 0.08


def build(studio: widgets.Studio, tab: gr.Tab) -> None:
    workspace = studio.workspace
    with gr.Row():
        with gr.Column():
            editor = gr.ImageEditor(
                _blank(workspace.model(workspace.first)),
                type="pil",
                format="png",
                label="Picture",
                sources=[],
                buttons=[],
                brush=_brush(_DRAW),
                layers=False,
                transforms=[],
                canvas_size=(widgets.CANVAS_SIDE, widgets.CANVAS_SIDE),
                height=420,
                interactive=True,
            )
            with gr.Row():
                upload = gr.UploadButton("Upload a picture", size="sm", min_width=110)
                example = gr.Button("Try an example", size="sm", min_width=110)
                blank = gr.Button("Blank page", size="sm", min_width=110)
            mode = gr.Radio([_DRAW, _MASK], value=_DRAW, label="The brush")
        with gr.Column():
            strength = studio.fitted(_strength)
            with gr.Row():
                prompt, seed = studio.prompt("Turn it into"), widgets.seed()
            guidance = studio.guidance()
            controls = Controls("Edit")
            results = widgets.gallery("Edits")
            receipt = Receipt()

    def opened(file: str) -> Updates:
        try:
            return {editor: widgets.paintable(file)} | controls.resting()
        except UserError as error:
            return controls.failed(UserError(error.marked.replace(file, Path(file).name)))

    def switch(source: str, drawn: dict[str, Any] | None, mode: str) -> list[Any]:
        """A drawing becomes the picture that the mask is painted on; a mask is dropped."""
        kept = drawn and drawn["composite" if mode == _MASK else "background"]
        usual = 1 if mode == _MASK else _strength(workspace.model(source)).value
        return [gr.update(value=kept, brush=_brush(mode)), usual]

    def start(
        source: str, drawn: Any, mode: str, strength: float, prompt: str, guidance: float, seed: int
    ) -> Job:
        if not (picture := drawn and drawn["background" if mode == _MASK else "composite"]):
            raise UserError("Upload or draw a picture first.")
        mask = None
        if mode == _MASK:
            if not (drawn["layers"] and drawn["layers"][0].getbbox()):
                raise UserError("Paint over what is to be redrawn, or let the brush draw on the picture.")
            mask = workspace.uploads.picture(drawn["layers"][0].getchannel("A"), "mask")
        return workspace.call(
            "edit",
            source,
            workspace.uploads.picture(picture, "picture"),
            mask=mask,
            start=round(1 - strength, 2),
            prompt=prompt,
            guidance=guidance if prompt or workspace.model(source).card.autoguided else None,
            seed=seed,
            count=1 if workspace.model(source).card.architecture.is_slow else 4,
        )

    def show(written: WrittenEdits) -> list[Any]:
        return [[widgets.shown(path) for path in sorted(written.images.glob("[0-9]*"))]]

    upload.upload(opened, upload, [editor, *controls.parts], show_progress="hidden")
    turn = gr.State(0)
    example.click(
        lambda source, at: (studio.example(source, at), at + 1), [studio.source, turn], [editor, turn]
    )
    blank.click(lambda source: _blank(workspace.model(source)), studio.source, editor)
    mode.input(switch, [studio.source, editor, mode], [editor, strength], show_progress="hidden")
    inputs = [studio.source, editor, mode, strength, prompt, guidance, seed]
    connect(workspace, controls, receipt, start, inputs, show, [results], also_on=[strength.release])


def _strength(model: Model) -> gr.Slider:
    usual = round(1 - comparable_time(_USUAL_START_AT_512, min(model.shape[1:])), 2)
    return gr.Slider(0, 1, usual, step=0.01, label="Strength", info="0 keeps the picture, and 1 ignores it.")


def _brush(mode: str) -> gr.Brush:
    if mode == _MASK:
        return gr.Brush(30, [_MASK_COLOUR], _MASK_COLOUR, "fixed")
    return gr.Brush(18, [*_COLOURS], _COLOURS[0], "defaults")


def _blank(model: Model) -> Image.Image:
    """In the model's proportions. Digits are white on black."""
    channels, height, width = model.shape
    size = [max(1, widgets.CANVAS_SIDE * side // max(height, width)) for side in (width, height)]
    return Image.new("RGB", (size[0], size[1]), "black" if channels == 1 else "grey")
