"""What each release stored opens, resumes and samples in this one."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from stubs import snapshot
from torch.testing import assert_close

import flowmatch as fm

RUN = {"steps": 6, "batch_size": 4, "parameters": "32k", "precision": "float32"}


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name, autouse=True
)
def _stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def test_the_model_gives_the_samples_that_it_gave():
    for steps, expected in zip((2, 10), np.load("samples.npy"), strict=True):
        assert_close(
            fm.sample("model.safetensors", count=2, steps=steps).numpy(), expected, atol=1e-4, rtol=0
        )


def test_the_unfinished_run_ends_as_it_would_have():
    assert fm.train("dots.npz", "run", **RUN).resumed_from == 3
    assert_close(fm.sample("run", count=2, steps=10).numpy(), np.load("samples.npy")[1], atol=2e-3, rtol=0)


def test_work_on_the_bundled_autoencoders_latents_samples_and_resumes():
    """Its weights are part of the format: a better autoencoder must ship beside this one."""
    if not Path("latent-run").exists():
        pytest.skip("this format has no latents")
    options = RUN | {"autoencoder": "bundled", "parameters": "60k"}
    assert fm.train("colour.npz", "latent-run", **options).resumed_from == 3
    for model in ("latents.safetensors", "latent-run"):
        # The autoencoder runs in bfloat16 on some machines.
        assert np.abs(fm.sample(model, count=2).numpy() - np.load("latent-samples.npy")).mean() < 0.02


def test_the_unfinished_study_ends_as_it_would_have():
    result = fm.study("study.toml", "study", workers=1)
    assert (result.cells, result.reused, len(list(Path("study/cells").iterdir()))) == (3, 1, 3)
    assert "\n/*\n" in Path("study/.gitignore").read_text()
    ours, theirs = (
        [float(row["psnr"]) for row in csv.DictReader(path.read_text().splitlines())]
        for path in (result.results, Path("results.csv"))
    )
    assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize(
    "name", ["run/config.json", "run/checkpoint.safetensors", "run/model.safetensors", "study/study.json"]
)
def test_a_file_from_a_newer_release_is_refused_and_left_alone(name):
    path = Path(name)
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    else:
        ((key, header),) = safe_open(path, "pt").metadata().items()
        tensors = {name: value.clone() for name, value in load_file(path).items()}
        save_file(tensors, path, {key: json.dumps(json.loads(header) | {"format": 99})})
    before = snapshot(Path())
    command = {
        "run": lambda: fm.train("dots.npz", "run", **RUN),
        "study": lambda: fm.study("study.toml", "study"),
    }
    with pytest.raises(fm.UserError, match=r"format 99.*Upgrade flowmatch"):
        command[path.parts[0]]()
    assert before.items() <= snapshot(Path()).items()


def test_work_on_a_folder_that_is_now_read_differently_ends_on_the_images_that_it_began_with():
    if not Path("untidy").exists():
        pytest.skip("this format reads folders as the present one does")
    assert fm.info("untidy/data")["classes"] == ["A", "B"]
    assert fm.train("untidy/data", "untidy/run", **RUN).resumed_from == 3
    model = fm.load("untidy/run")
    assert model.classes == ("testA", "testB", "trainA", "trainB")
    assert_close(
        fm.sample(model, count=2, steps=10).numpy(), np.load("untidy/samples.npy"), atol=2e-3, rtol=0
    )
    assert fm.evaluate(model, "untidy/data", split="train")["conditional"]
    result = fm.study("untidy/study.toml", "untidy/study", workers=1)
    assert (result.cells, result.reused) == (2, 1)
    assert (
        len({fm.load(run).card.training.fingerprint for run in Path("untidy/study").glob("cells/*/run")}) == 1
    )
