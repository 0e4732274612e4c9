"""Every option of every command changes the result or is refused."""

import hashlib
import inspect
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from stubs import Tiny, bars

import flowmatch as fm
from flowmatch.cli.app import app

MAY_CHANGE_NOTHING = {
    "where it runs": {"device", "devices", "group", "workers", "port", "host", "browser", "password"},
    "how much at once": {"batch_size", "micro_batch", "checkpoint_seconds"},
    "who is told": {"observe", "started"},
    "what is read and written, which other tests vary": {
        "model",
        "source",
        "name",
        "section",
        "out",
        "overwrite",
    },
    "the studio's folders, which its own tests vary": {"studies", "loading"},
}
EXEMPT = set().union(*MAY_CHANGE_NOTHING.values())

SOLVING = {"seed": 1, "steps": 3, "solver": "heun", "guidance": 1.5}
SAMPLING = SOLVING | {"shift": 2, "negative_prompt": "1", "count": 2, "prompt": ["1", "0"]}
SEARCHING = SAMPLING | {"tries": 6, "judge": lambda images, prompt: images.mean((1, 2, 3))}
READING = {"classes": False, "labels": "leaf", "value_range": (0, 100)}
WEIGHTS = {"inception_weights": "absent", "dinov2_weights": "absent"}
FEW_STEPS = {"steps": 2, "minutes": 0.2, "guidance": 1, "seed": 1}
TRAINING = READING | {
    "data": "other",
    "minutes": 1,
    "steps": 3,
    "size": 8,
    "fit": "pad",
    "grey": True,
    "autoencoder": "bundled",
    "limit": 5,
    "mirror": True,
    "seed": 1,
    "recipe": "plain",
    "network": "mlp",
    "parameters": "60k",
    "parameterization": "clean",
    "weighting": "noise",
    "times": "shifted:3",
    "pairing": "ot",
    "class_dropout": 0.6,
    "batch_size": 5,
    "learning_rate": 1e-4,
    "snapshots": 2,
    "precision": "bfloat16",
    "from_model": "run",
    "previews": True,
    "report": True,
    "tensorboard": True,
    "rules": 1,
}
BRIEF = {"data": "photos", "steps": 2, "batch_size": 8, "size": 12, "previews": False, "report": False}
EVALUATING = (
    SOLVING
    | READING
    | WEIGHTS
    | {"data": "other", "metric": "residual", "count": 1, "at": 0.2, "split": "train", "reference_count": 4}
)
FEW = {"model": "run", "count": 1, "steps": 2}
CASES = {
    "train": (BRIEF, TRAINING),
    "train/without classes": (BRIEF | {"classes": False}, {"class_dropout": 0.6, "labels": "leaf"}),
    "train/a course recipe": (
        BRIEF | {"recipe": "course-time", "network": "course-time:8", "size": 28},
        {"weighting": "velocity", "times": "uniform", "parameterization": "velocity", "classes": True},
    ),
    "sample": (
        FEW,
        SAMPLING
        | {"prompt": "1", "noise": torch.zeros(1, 3, 12, 12), "guidance_interval": (0.4, 1), "animate": True}
        | {"class_folders": True},
    ),
    "sample/unguided": (FEW | {"guidance": 1}, {"negative_prompt": "1", "guidance_interval": (0.4, 1)}),
    "sample/own noise": (
        FEW | {"noise": torch.ones(1, 3, 12, 12)},
        {"seed": 1, "prompt": {"0": 0.1, "1": 0.9}},
    ),
    "sample/a student": ({"model": "student.safetensors", "count": 1}, SOLVING | {"guidance": 1, "shift": 2}),
    "denoise": (
        {"model": "run", "image": "one.png", "steps": 4},
        {"image": "mask.png", "prompt": "1", "at": 0.4, "noise_level": 0.1, "seed": 1, "steps": 8},
    ),
    "denoise/a noisy photo": (
        {"model": "run", "image": "one.png", "noise_level": 0.1},
        {"at": 0.4, "steps": 8, "prompt": "1"},
    ),
    "edit": (
        FEW | {"image": "one.png", "prompt": "0", "start": 0.2},
        SAMPLING
        | {"image": "mask.png", "start": 0.6, "mask": "mask.png", "invert": True, "source_prompt": "1"},
    ),
    "anagram": (FEW | {"prompt": ["0", "1"], "tries": 1}, SEARCHING | {"view": "negate"}),
    "hybrid": (
        FEW | {"prompt": ["0", "1"], "tries": 1},
        SEARCHING | {"split": "motion", "sigma": 3, "image": "one.png", "keep": "low"},
    ),
    "evaluate": ({"model": "run", "data": "photos", "count": 2}, EVALUATING),
    "evaluate/samples": (
        {"model": "run", "data": "photos", "metric": "fd-dinov2", "count": 4, "steps": 2},
        {key: EVALUATING[key] for key in [*SOLVING, "classes", "at", "reference_count"]} | {"split": "test"},
    ),
    "evaluate/a folder": (
        {"model": "other", "data": "photos", "metric": "fd-dinov2"},
        SOLVING
        | {"classes": False, "labels": "leaf", "at": 0.2, "split": "test", "count": 8, "reference_count": 4},
    ),
    "tune": ({"model": "run", "steps": 1, "minutes": 0.1}, FEW_STEPS),
    "distill": ({"model": "run", "steps": 1, "minutes": 0.1}, FEW_STEPS),
    "info": ({"source": "photos"}, READING),
    "info/a model": ({"source": "run"}, READING),
    "load": (
        {"source": "run"},
        {"network": Tiny, "precision": "bfloat16", "size": 8, "more_tokens": True, "text_encoder": "x"}
        | {"autoencoder": "bundled"},
    ),
    "study": (
        {"name": "study.toml", "workers": 1},
        WEIGHTS
        | {"data": "other", "scale": "full", "seeds": 2, "metric": "residual", "minutes": 1, "dry_run": True}
        | {"slurm": True, "slurm_options": ["partition=gpu"], "wait": False},
    ),
    "course": ({"section": "A1.1"}, {"model": "run", "data": "photos", "image": "one.png", "scale": "tiny"}),
    "demo": ({"minutes": 0.02}, {"minutes": 0.3}),
    "app": ({}, {}),
}
SLOW = ("study", "demo")
_FOLDERS = itertools.count()


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    root = tmp_path_factory.mktemp("options")
    for name, seed in [("photos", 0), ("other", 1)]:
        for number, (image, label) in enumerate(zip(*bars(160, (12, 16), 3, seed), strict=True)):
            (folder := root / name / str(label) / f"leaf{number % 4}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")
    # The first release took this for a class of its own.
    (root / "photos/#recycle").mkdir()
    for path in ("photos/#recycle/old.png", "one.png"):
        Image.fromarray(bars(1, (12, 12), 3)[0][0]).save(root / path)
    Image.fromarray(np.tri(12, dtype=bool)).save(root / "mask.png")
    fm.train(root / "photos", root / "run", steps=60, batch_size=8, size=12, report=False)
    fm.distill(root / "run", root / "student.safetensors", steps=1, minutes=0.01)
    (root / "study.toml").write_text(
        "[base]\ndata = 'photos'\nsteps = 2\nnetwork = 'mlp'\n[axes]\nweighting = ['noise']\n"
        "[evaluate]\ncount = 2\n[when.quick.base]\nsteps = 1\n"
    )
    return root


@pytest.fixture(autouse=True)
def _stand_ins(workplace, monkeypatch):
    """A clock that moves only when it is read, a tiny feature network, and a machine without Slurm."""
    from flowmatch.evaluation.features import EXTRACTORS, Extractor

    def features(weights, device):
        return Extractor("means", "none", 3, lambda levels: levels.float().mean((2, 3)), device)

    ticks = itertools.count()
    monkeypatch.chdir(workplace)
    monkeypatch.setattr("flowmatch.runs.distillation.monotonic", lambda: next(ticks) / 2)
    monkeypatch.setattr("flowmatch.runs.distillation.rows_per_batch", lambda shape, device: 16)
    monkeypatch.setitem(EXTRACTORS, "dinov2", features)
    monkeypatch.setattr("shutil.which", lambda name: None)


def outcome(command, options):
    """A digest of the pixels, weights and numbers that a call gives. Records of its options do not count."""
    function, out = getattr(fm, command), Path(f"out-{next(_FOLDERS)}")
    if "out" in inspect.signature(function).parameters:
        options = options | {"out": out / "few.safetensors" if command in ("tune", "distill") else out}
    result, digest = function(**options), hashlib.sha256()
    if command == "load":
        digest.update(fm.sample(result, count=1, steps=2).numpy().tobytes())
    elif command == "evaluate":
        digest.update(json.dumps(result[options.get("metric", "psnr")]).encode())
    elif command == "info":
        digest.update(json.dumps(result).encode())
    elif command == "tune":
        digest.update(repr(result.error).encode())
    for path in sorted(path for path in out.rglob("[!.]*") if path.is_file()):
        digest.update(f"{len(path.parts)}{path.suffix}".encode())
        if path.suffix == ".png":
            digest.update(Image.open(path).tobytes())
        elif path.suffix == ".safetensors":
            digest.update(b"".join(each.numpy().tobytes() for _, each in sorted(load_file(path).items())))
        elif path.parent.name == "sections":
            digest.update(json.loads(path.read_bytes())["html"].encode())
    return digest.hexdigest()


def test_every_option_has_a_case():
    for command in ["load", *(name for name in app if not name.startswith("-"))]:
        assert set(inspect.signature(getattr(fm, command)).parameters) - EXEMPT <= CASES[command][1].keys()


@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES if name != "app"]
)
def test_each_option_changes_the_result_or_is_refused(case):
    (usual, changes), command, ignored = CASES[case], case.partition("/")[0], []
    before = outcome(command, usual)
    assert command == "demo" or outcome(command, usual) == before  # Or any option would seem to act.
    for name, value in changes.items():
        try:
            ignored += [name] * (outcome(command, usual | {name: value}) == before)
        except fm.UserError:
            continue
    assert not ignored
