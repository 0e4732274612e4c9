"""How good the pictures are after some minutes on a folder of photos, against an earlier commit's."""

import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import flowmatch as fm
from benchmarks import judges
from benchmarks.machine import command, source
from flowmatch.core.pictures import sheet
from flowmatch.data import open_data

_SAMPLES, _HELD_OUT = 500, 700


def _divide(photos: Path, folder: Path, kept: int | None) -> None:
    """Into `train`, of at most `kept` photos, and `unseen`, which no run is given."""
    unpack = shutil.copytree if photos.is_dir() else shutil.unpack_archive
    unpack(photos, folder / "train")
    paths = sorted(path for path in (folder / "train").rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    np.random.default_rng(0).shuffle(paths)
    (folder / "unseen").mkdir()
    for number, path in enumerate(paths[: min(_HELD_OUT, len(paths) // 3)]):
        path.rename(folder / "unseen" / f"{number}.jpg")
    for path in [path for path in paths if path.exists()][kept or len(paths) :]:
        path.unlink()


def _checkout(commit: str, folder: Path) -> Path:
    subprocess.run(["git", "archive", "--output", folder / "code.tar", commit, "src"], check=True)
    shutil.unpack_archive(folder / "code.tar", folder / "code", filter="data")
    return folder / "code" / "src"


def _real(folder: Path, side: int, count: int) -> judges.Features:
    photos = open_data(folder, size=side, classes=False).everything()
    return judges.features(photos.images(photos.spread(min(count, len(photos)))), side)


def main(
    photos: Path | None = None,
    *,
    minutes: float = 5,
    against: str = "270f6b8",
    kept: int | None = None,
    both: str = "",
    ours: str = "",
    side: int = 128,
    out: Path = Path("runs/pictures"),
) -> None:
    """Train this code and the commit `against`, each as one command with an empty cache, and judge them.

    Parameters
    ----------
    photos: A folder or archive of JPEG files; by default, the flowers.
    kept: Train on only so many.
    both: More options of `train` for both runs, as in --both=--no-classes.
    ours: More for this code's alone, as in --ours="--size 256".
    side: What every image is brought to, for the judges.
    out: Gets the two runs, which a second call uses again, and the first 64 samples of each.
    """
    with TemporaryDirectory() as name:
        scratch = Path(name)
        _divide(photos or Path(source("flowers256")), scratch, kept)
        entrants = {against: (_checkout(against, scratch), both), "now": (None, f"{both} {ours}")}
        for label, (code, options) in entrants.items():
            if not (out / label / "report.html").exists():
                line = ["train", scratch / "train", "--out", out / label, "--minutes", minutes]
                done = command(*line, *options.split(), cache=scratch / f"cache-{label}", code=code)
                print(f"{label}: {done.result['steps']:,} steps in {done.seconds:.0f} s", flush=True)
        held_out, real = _real(scratch / "unseen", side, _HELD_OUT), _real(scratch / "train", side, _SAMPLES)

    floors = judges.scores(real, held_out)
    for judge, (distance, recall) in floors.items():
        print(f"Training photos, {judge}: distance {distance:.0f}, recall {recall:.2f}")
    for label in entrants:
        model = fm.load(out / label)
        samples = fm.sample(model, count=len(real["DINOv2"]))
        started = time.perf_counter()
        fm.sample(model, count=16, seed=1)
        print(f"{label}: {model.shape[1]} pixels; 16 pictures in {time.perf_counter() - started:.2f} s")
        fm.to_pillow(sheet(samples[:64], 8)).save(out / f"{label}.png")
        scores = judges.scores(judges.features(torch.as_tensor(samples), side), held_out)
        for judge, (distance, recall) in scores.items():
            print(f"  {judge}: excess {distance - floors[judge][0]:.0f}, recall {recall:.2f}", flush=True)
