"""How much sooner than the course's recipe `flowmatch train` reaches the course's MNIST score."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts
import torch

import flowmatch as fm
from benchmarks.course_recipe import extrapolated_seconds
from flowmatch.core.devices import pick_device
from flowmatch.data import open_data
from flowmatch.lessons.score import course_score

COURSE_SCORE = 0.08463
NOISE = 0.0001
"""Of a score from four draws per image. A pass must clear the target by more."""


def main(data: str = "mnist", *, speedups: tuple[float, ...] = (20, 60), seed: int = 0) -> None:
    """Time the course's recipe, then give the whole command a fraction of that time and score its model.

    Args:
        data: Full MNIST, by name or as a folder.
        speedups: The ratios to try.
        seed: Of our runs.
    """
    digits, device = open_data(data), pick_device()
    course = extrapolated_seconds(digits, device)
    machine = (
        torch.cuda.get_device_name() if device.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    )
    print(f"{machine}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print(f"The course's recipe: {course:,.0f} s, extrapolated; its score of {COURSE_SCORE} is quoted")
    for speedup in speedups:
        with TemporaryDirectory() as scratch:
            run = Path(scratch) / "run"
            minutes = round(course / speedup / 60 / 1.05, 2)  # The command may take 5% longer.
            options = ["--out", run, "--minutes", minutes, "--seed", seed, "--json"]
            started = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-m", "flowmatch", "train", data, *map(str, options)],
                env=os.environ | {"FLOWMATCH_CACHE": str(Path(scratch) / "cache")},  # Decoding counts.
            )
            seconds = time.perf_counter() - started
            score = course_score(fm.load(run), digits.test, 4 * len(digits.test))
        verdict = "reached" if score < COURSE_SCORE - NOISE else "NOT reached"
        print(
            f"--minutes {minutes}: {seconds:.1f} s, {json.loads(output)['steps']:,} steps, "
            f"score {score:.5f} ({verdict}), {course / seconds:.1f} times sooner",
            flush=True,
        )


if __name__ == "__main__":
    cyclopts.run(main)
