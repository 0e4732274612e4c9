"""Everything in examples/ runs, and does what it says."""

import runpy
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from PIL import Image

import flowmatch as fm

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_no_example_lacks_a_test_below():
    tested = {"toy_flow.py", "train_on_a_dataset.py", "illusion_with_a_judge.py", "tour.ipynb"}
    assert {path.name for path in EXAMPLES.glob("*.*")} == tested


def test_the_toy_flow_covers_its_circle():
    points = runpy.run_path(str(EXAMPLES / "toy_flow.py"))["points"]
    assert (points.norm(dim=1) - 3).abs().median() < 0.15
    assert torch.histc(torch.atan2(*points.T), 8).min() > 80
    assert Path("toy-flow.png").exists()


def test_the_dataset_teaches_discs_from_squares():
    runpy.run_path(str(EXAMPLES / "train_on_a_dataset.py"))

    def filled_share_of_box(image):
        white = image[0] > 0
        return white.sum() / (white.any(0).sum() * white.any(1).sum())

    discs, squares = (
        torch.stack([*map(filled_share_of_box, fm.sample("runs/shapes", name, guidance=1))])
        for name in ("disc", "square")
    )
    assert discs.median() == pytest.approx(torch.pi / 4, abs=0.08)
    assert squares.median() > 0.95


def test_the_judge_decides_the_ranking():
    found = runpy.run_path(str(EXAMPLES / "illusion_with_a_judge.py"))["found"]
    assert (found.images.mean((1, 2, 3)).diff() < 0).all()
    assert Image.open("bold.gif").n_frames > 10


@pytest.mark.slow
def test_every_cell_of_the_notebook_shows_a_picture_or_a_report():
    notebook = NotebookClient(nbformat.read(EXAMPLES / "tour.ipynb", 4)).execute()
    shown = [
        cell.outputs[-1].data.keys() - {"text/plain"} for cell in notebook.cells if cell.cell_type == "code"
    ]
    assert shown == [{"image/png"}] * 5 + [{"text/html"}]
