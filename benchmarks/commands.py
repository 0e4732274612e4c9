"""The time and peak memory of every command, from the shell and from Python, on a small and a large input."""

import contextlib
import shlex
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.machine import command, python

_JOBS = {
    "info digits": "info('digits')",
    "info photos": "info('photos')",
    "train mnist-5k --steps 20": "train('mnist-5k', OUT, steps=20)",
    "train photos --steps 20 --size 128": "train('photos', OUT, steps=20, size=128)",
    "train photos --steps 20 --size 128 --autoencoder none": (
        "train('photos', OUT, steps=20, size=128, autoencoder='none')"
    ),
    "sample digits": "sample('digits', out=OUT)",
    "sample digits --count 2000 --steps 8 --animate": (
        "sample('digits', count=2000, steps=8, animate=True, out=OUT)"
    ),
    "evaluate digits mnist-5k --count 20": "evaluate('digits', 'mnist-5k', count=20)",
    "evaluate digits mnist-5k --count 4000 --split train": (
        "evaluate('digits', 'mnist-5k', count=4000, split='train')"
    ),
    "denoise digits photo.jpg": "denoise('digits', 'photo.jpg', out=OUT)",
    "denoise digits medium.jpg --noise-level 0.1": (
        "denoise('digits', 'medium.jpg', noise_level=0.1, out=OUT)"
    ),
    "edit digits photo.jpg": "edit('digits', 'photo.jpg', out=OUT)",
    "edit large photo.jpg --mask photo.jpg --count 2": (
        "edit('large', 'photo.jpg', mask='photo.jpg', count=2, out=OUT)"
    ),
    "anagram digits --prompt 2 --prompt 7": "anagram('digits', ['2', '7'], out=OUT)",
    "anagram large --prompt 'class 0' --prompt 'class 1' --view jigsaw --count 2 --tries 1": (
        "anagram('large', [0, 1], view='jigsaw', count=2, tries=1, out=OUT)"
    ),
    "hybrid digits --prompt 0 --prompt 7": "hybrid('digits', ['0', '7'], out=OUT)",
    "hybrid large --prompt 'class 0' --prompt 'class 1' --count 2 --tries 1": (
        "hybrid('large', [0, 1], count=2, tries=1, out=OUT)"
    ),
    "tune digits --minutes 0.05": "tune('digits', OUT, minutes=0.05)",
    "tune large --minutes 0.1 --steps 4": "tune('large', OUT, minutes=0.1, steps=4)",
    "distill digits --minutes 0.05": "distill('digits', OUT, minutes=0.05)",
    "distill large --minutes 0.1": "distill('large', OUT, minutes=0.1)",
    "study 2.toml": "study('2.toml', OUT)",
    "study 12.toml": "study('12.toml', OUT)",
    "course B1.2": "course('B1.2', OUT)",
    "course A": "course('A', OUT)",
}
_STUDY = """seeds = {}
[base]
data = "mnist-5k"
steps = 10
parameters = "100k"
[axes]
weighting = ["velocity", "noise"]
[evaluate]
count = 20
"""


def _write_inputs() -> None:
    from benchmarks.reading import write_photos

    Path("photo.jpg").write_bytes(next(write_photos(Path("photos"), 60).rglob("*.jpg")).read_bytes())
    next(write_photos(Path("medium"), 1, (1000, 750)).rglob("*.jpg")).rename("medium.jpg")


def main(only: str = "") -> None:
    """Python's time is that of the call, after torch is imported. `large` is a model of 128-pixel images."""
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with get_context("spawn").Pool(1) as pool:  # A child's peak memory starts from its parent's.
            pool.apply(_write_inputs)
        for cells in (2, 12):
            Path(f"{cells}.toml").write_text(_STUDY.format(cells // 2))
        command(
            "train", "photos", "--out", "large", "--size", 128, "--steps", 2, "--no-report", "--no-previews"
        )
        print("| Command | Shell | Python | Peak memory |\n|---|---:|---:|---:|")
        for number, (line, call) in enumerate(_JOBS.items()):
            if only in line:
                words, out = shlex.split(line), f"{number}.safetensors"
                shell = command(*words, *["--out", f"a{out}"] * ("OUT" in call), cache=Path(f"a{number}"))
                inside = python(f"OUT = 'b{out}'; fm.{call}", cache=Path(f"b{number}"))
                peak = max(shell.peak_bytes, inside.peak_bytes) / 1e9
                print(
                    f"| `{line}` | {shell.seconds:.1f} s | {inside.result:.1f} s | {peak:.1f} GB |",
                    flush=True,
                )
