"""A new part, such as a solver, a network or a kind of condition, is one file and the line that lists it.

Each is added to a copy of the package, and then used from the command line.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import finish, start

import flowmatch as fm

pytestmark = pytest.mark.slow

NETWORK = """
from typing import Literal
from torch import nn
from flowmatch.nets.architecture import Scalable

class Pointwise(Scalable):
    kind: Literal["pointwise"] = "pointwise"
    width: int
    summary = property(lambda self: f"pointwise, width {self.width}")

    def build(self, shape, classes):
        return Network(nn.Conv2d(shape[0], self.width, 1), nn.SiLU(), nn.Conv2d(self.width, shape[0], 1))

    @staticmethod
    def scaled(shape, scale, coarse, fine):
        return Pointwise(width=8 * (scale + 1) + coarse + fine)

class Network(nn.Sequential):
    def forward(self, x, t, label):
        return super().forward(x)
"""
FORMAT = """
import numpy as np
from flowmatch.data.source import Part, Rows, Source

DESCRIPTION = ".raw files of 4x4 levels"

def select(files):
    return [file for file in files if file.suffix == ".raw"]

def read(selected, files, reading):
    with selected[0].open() as stream:
        rows = Rows(selected[0].name, np.frombuffer(stream.read(), np.uint8).reshape(-1, 4, 4, 1))
    return Source([Part("train", len(rows), lambda: iter([rows]))])
"""
CONDITIONING = """
import torch
from flowmatch.conditioning.kind import Conditioning

def linear(width):
    return torch.nn.Linear(2, width)

class Brightness(Conditioning):
    "A label is an image's mean value and a 1. The null label is two zeros."

    kind: str = "brightness"
    embedding = property(lambda self: linear)

    @classmethod
    def for_training(cls, data, options):
        return None if data.classes else cls()

    def canonical(self, condition):
        return condition

    def encode(self, conditions):
        return torch.tensor([[0.0, 0.0] if each is None else [float(each), 1.0] for each in conditions])

    def of_images(self, split, rows, dropped):
        means = split.images(rows).mean((1, 2, 3)).tolist()
        return self.encode([None if drop else mean for mean, drop in zip(means, dropped)])
"""
ADAPTER = """
import torch
from flowmatch.flow import Flow
from flowmatch.models import Model

MARKS = ("level.txt",)

def fetch(repository, options):
    return None

def read(path, options):
    if not (path / "level.txt").exists():
        return None
    network = torch.nn.Module()
    network.forward = lambda x, t, label: torch.full_like(x, float((path / "level.txt").read_text()))
    return Model(Flow(network, "clean"), (1, 4, 4), pixels=True)
"""


@pytest.fixture
def extended(tmp_path):
    """The command line of a copy with a `new` file, and with text put before each key in `listing`."""

    package = shutil.copytree(Path(fm.__file__).parent, tmp_path / "source/flowmatch")

    def extended(listing, replacements, new=None):
        for name, text in (new or {}).items():
            (package / name).write_text(text)
        text = (package / listing).read_text()
        for old, added in replacements.items():
            assert text.count(old) == 1
            text = text.replace(old, added + old)
        (package / listing).write_text(text)
        variables = {"PYTHONPATH": str(package.parent)}
        return lambda line: json.loads(
            finish(start(*line.split(), "--json", environment=variables, cwd=tmp_path))
        )

    return extended


def first_image(folder):
    return fm.read_image(folder / "images/000000.png")


def test_a_weighting(extended, tmp_path):
    flowmatch = extended("flow/weightings.py", {'    "p2":': '    "flat": lambda: ones_like,\n'})
    options = "--steps 3 --no-report --no-previews --weighting"
    flowmatch(f"train mnist-5k --out new {options} flat")
    flowmatch(f"train mnist-5k --out old {options} clean")
    assert torch.equal(*(fm.sample(tmp_path / name, count=1) for name in ("new", "old")))


def test_a_solver(extended, tmp_path):
    solver = "def leap(field, x, times):\n    return euler(field, x, [times[0], times[-1]])\n"
    flowmatch = extended(
        "sampling/solvers.py", {"SOLVERS: dict": solver, '    "ab2":': '    "leap": leap,\n'}
    )
    assert flowmatch("sample digits --solver leap --count 1 --out new")["evaluations"] == 2


def test_a_view(extended, tmp_path):
    view = "    def mirror(self):\n"
    view += "        return self._rigid(self._points, self.width - 1 - self._points.conj())\n"
    flowmatch = extended("editing/views.py", {"    def flip(": view, '    "flip",': '    "mirror",\n'})
    flowmatch("anagram digits --prompt 2 --prompt 5 --view mirror --count 1 --tries 1 --out new")
    assert np.array_equal(
        np.load(tmp_path / "new/view-2.npy"), np.arange(784).reshape(28, 28)[:, ::-1].ravel()
    )


def test_a_network(extended):
    listed = {
        "ScalableKind = ": "from flowmatch.nets.pointwise import Pointwise\n",
        "Compact | UNet": "Pointwise | ",
    }
    flowmatch = extended("nets/families.py", listed, {"nets/pointwise.py": NETWORK})
    flowmatch("train mnist-5k --network pointwise --parameters 301 --steps 3 --out run")
    assert flowmatch("info run")["architecture"] == {"kind": "pointwise", "width": 100, "dropout": 0}
    assert flowmatch("sample run --count 2 --out new")["count"] == 2


def test_a_data_format(extended, tmp_path):
    listed = {"arrays, idx": "raw, ", '"image": pictures': '"raw": raw, '}
    flowmatch = extended("data/formats/__init__.py", listed, {"data/formats/raw.py": FORMAT})
    (tmp_path / "set.raw").write_bytes(bytes(range(160)))
    assert {"images": 10, "sizes": {"4x4": 10}}.items() <= flowmatch("info set.raw").items()


def test_a_pretrained_model(extended, tmp_path):
    listed = {"diffusion, torchcfm\n": "flat, ", "pixnerd, torchcfm": "flat, "}
    flowmatch = extended("pretrained/__init__.py", listed, {"pretrained/flat.py": ADAPTER})
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/level.txt").write_text("0.2")
    assert flowmatch("info theirs")["kind"] == "model"
    flowmatch("sample theirs --count 1 --out new")
    torch.testing.assert_close(first_image(tmp_path / "new"), torch.full((1, 4, 4), 0.2))


def test_a_kind_of_condition(extended, tmp_path):
    listed = {
        "__all__": "from flowmatch.conditioning.brightness import Brightness\n",
        "Classes, Conditioning)": "Brightness, ",
    }
    flowmatch = extended("conditioning/__init__.py", listed, {"conditioning/brightness.py": CONDITIONING})
    np.save(tmp_path / "greys.npy", np.arange(256, dtype=np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2))
    flowmatch("train greys.npy --steps 300 --batch-size 32 --out run")
    assert flowmatch("info run")["conditioning"]["kind"] == "brightness"
    for asked in (-0.5, 0.5):
        flowmatch(
            f"sample run --prompt={asked} --count 1 --guidance 1 --out {asked}_".replace("--out ", "--out=")
        )
        assert float(first_image(tmp_path / f"{asked}_").mean()) == pytest.approx(asked, abs=0.1)


def test_a_training_option_is_its_declaration_and_its_use(extended, tmp_path):
    declaration = '    backwards: bool = False\n    """Learn with a rate below zero."""\n'
    extended("options/training.py", {"    grey: bool": declaration})
    use = '    numbers["learning_rate"] *= -1 if request.backwards else 1\n'
    flowmatch = extended("training/planning.py", {"    if request.snapshots:": use})

    def rate(run):
        return json.loads((run / "config.json").read_text())["plan"]["recipe"]["learning_rate"]

    flowmatch("train mnist-5k --steps 2 --backwards --no-report --out run")
    assert rate(tmp_path / "run") < 0
    base = "data = 'mnist-5k'\nsteps = 1\nnetwork = 'mlp'"
    (tmp_path / "s.toml").write_text(
        f"[base]\n{base}\n[axes]\nbackwards = [false, true]\n[evaluate]\ncount = 2"
    )
    flowmatch("study s.toml --workers 1 --out study")
    assert sorted(map(rate, tmp_path.glob("study/cells/*/run"))) == [-2e-4, 2e-4]
    script = "import flowmatch as fm; assert 'backwards: Learn with a rate below zero.' in fm.train.__doc__"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "source", check=True)
