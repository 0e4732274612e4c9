"""How results behave in a notebook, among other tensors, and under a type checker."""

import base64
import copy
import io
import re
from pathlib import Path

import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from mypy import api as mypy
from PIL import Image

import flowmatch as fm


@pytest.fixture(scope="module")
def digits():
    return fm.sample("digits", count=3, steps=2)


def displayed(result):
    return DisplayFormatter().format(result)[0]


def test_a_notebook_shows_the_very_pixels(digits):
    for shown, count in [(digits, 3), (digits[1:], 2), (digits[2], 1), (fm.read_image(digits[2] + 0), 1)]:
        picture = fm.read_image(Image.open(io.BytesIO(displayed(shown)["image/png"])))
        zoom = picture.shape[1] // 28
        assert zoom > 1
        assert picture.shape[2] == zoom * (30 * count - 2)
        assert (picture[:, ::zoom, ::zoom][..., -28:] - digits[2]).abs().max() <= 1 / 255


def test_images_are_otherwise_plain_tensors(digits):
    torch.save(digits, file := io.BytesIO())
    for same in (torch.load(io.BytesIO(file.getvalue())), copy.deepcopy(digits), digits * 1):
        assert type(same) is torch.Tensor
        assert torch.equal(same, digits)
    many = [fm.read_image(torch.full((1, 2, 2), -level / 100)) for level in range(100)]
    assert torch.equal(torch.stack(copy.deepcopy(many)), torch.stack(many))
    assert "image/png" not in displayed(digits[0, 0, :3])
    assert repr(digits).startswith("tensor(")
    assert copy.deepcopy(torch.nn.Parameter(digits)).requires_grad


def test_every_kind_of_result_displays_itself(digits, bars_file, tmp_path):
    calls = [
        lambda **out: fm.sample("digits", steps=2, **out),
        lambda **out: fm.edit("digits", digits[0], steps=2, **out),
        lambda **out: fm.denoise("digits", digits[0], steps=2, **out),
        lambda **out: fm.anagram("digits", ["2", "7"], count=1, tries=1, steps=2, **out),
    ]
    for number, call in enumerate(calls):
        assert Image.open(io.BytesIO(displayed(call())["image/png"])).width > 100
        written = call(out=tmp_path / str(number))
        first = re.search(r'base64,([^"]+)', displayed(written)["text/html"])[1]
        assert (
            base64.b64decode(first)
            == getattr(written, "sheet", written.images.parent / "grid.png").read_bytes()
        )
    assert (
        "A flow model of bars.npz" in displayed(fm.train(bars_file, tmp_path / "run", steps=1))["text/html"]
    )


def test_a_batch_becomes_a_grid_and_other_tensors_are_refused(digits):
    assert fm.to_pillow(digits).size == (58, 58)
    with pytest.raises(fm.UserError, match=r"not from torch.float32 \(5, 2\)"):
        fm.to_pillow(torch.zeros(5, 2))
    with pytest.raises(fm.UserError, match="not from list"):
        fm.to_pillow(list(digits))


@pytest.mark.slow
def test_a_type_checker_knows_what_each_call_returns(tmp_path, monkeypatch):
    (tmp_path / "use.py").write_text(
        "import flowmatch as fm\n"
        "fm.sample('digits', count=4).shape\n"
        "fm.sample('digits', out='samples').grid.exists()\n"
        "fm.anagram('digits', ['2', '7']).scores.max()\n"
        "fm.sample('digits').grid\n"
        "fm.sample('digits', count='4')\n"
        "fm.smaple\n"
    )
    monkeypatch.chdir(Path(__file__).parents[1])
    report, *_ = mypy.run([str(tmp_path / "use.py")])
    assert re.findall(r"use\.py:(\d+): error", report) == ["5", "6", "7"], report
