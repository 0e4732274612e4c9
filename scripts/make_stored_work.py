"""Write what this release stores to tests/stored/FOLDER, for every later one to open."""

import contextlib
import shutil
import sys
from pathlib import Path

import numpy as np

import flowmatch as fm
from flowmatch.runs.folder import RunFolder

STUDY = """[base]
data = "dots.npz"
steps = 6
batch_size = 4
network = "mlp"
parameters = 8000
precision = "float32"
[axes]
weighting = ["velocity", "noise", "clean"]
[evaluate]
count = 2
"""


def stop_halfway(event: object) -> None:
    if getattr(event, "task", None) == "Training" and event.done == 3:
        raise InterruptedError


folder = Path(__file__).parents[1] / "tests" / "stored" / sys.argv[1]
folder.mkdir(parents=True)
with contextlib.chdir(folder):
    np.savez(
        "dots.npz",
        images=np.random.default_rng(0).integers(0, 256, (80, 6, 6), np.uint8),
        labels=np.arange(80) % 2,
    )
    options = {
        "steps": 6,
        "batch_size": 4,
        "parameters": "32k",
        "precision": "float32",
        "previews": False,
        "report": False,
    }
    fm.tune(fm.train("dots.npz", "whole", **options).model, "model.safetensors", steps=2, minutes=0.05)
    shutil.rmtree("whole")
    np.save("samples.npy", [fm.sample("model.safetensors", count=2, steps=steps) for steps in (2, 10)])
    with contextlib.suppress(InterruptedError):
        fm.train("dots.npz", "run", **options, observe=stop_halfway)

    np.savez("colour.npz", images=np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8))
    on_latents = options | {"autoencoder": "bundled", "parameters": "60k"}
    fm.load(fm.train("colour.npz", "whole", **on_latents).model).save("latents.safetensors")
    shutil.rmtree("whole")
    np.save("latent-samples.npy", fm.sample("latents.safetensors", count=2))
    with contextlib.suppress(InterruptedError):
        fm.train("colour.npz", "latent-run", **on_latents, observe=stop_halfway)

    # One cell stays finished, one is stopped halfway, and one is not begun.
    Path("study.toml").write_text(STUDY)
    shutil.copy(fm.study("study.toml", "study").results, "results.csv")
    _, halfway, absent = sorted(Path("study/cells").iterdir())
    request = RunFolder(halfway / "run").read_config().request
    for path in (halfway, absent, Path("study/tables"), Path("study/figures")):
        shutil.rmtree(path)
    with contextlib.suppress(InterruptedError):
        fm.train(
            "dots.npz", halfway / "run", **dict(request), previews=False, report=False, observe=stop_halfway
        )
    for path in [*Path().rglob(".lock"), *Path().rglob(".gitignore"), *Path("study").glob("re*")]:
        path.unlink()
