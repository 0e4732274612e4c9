"""Row 1: how much sooner than the course's recipe `train` reaches the course's MNIST score."""

from pathlib import Path
from tempfile import TemporaryDirectory

import flowmatch as fm
from benchmarks.course_recipe import extrapolated_seconds
from benchmarks.machine import command, source
from flowmatch.data import open_data
from flowmatch.lessons.score import course_score
from flowmatch.runtime.devices import pick_device

COURSE_SCORE = 0.08463
NOISE = 0.0001
"""Of a score from four draws per image. A pass must clear the target by more."""


def main(speedups: tuple[float, ...] = (60, 120)) -> None:
    digits = open_data(source("mnist"))
    course = extrapolated_seconds(digits, pick_device())
    print(f"The course's recipe: {course:,.0f} s, extrapolated; its score of {COURSE_SCORE} is quoted")
    for speedup in speedups:
        with TemporaryDirectory() as scratch:
            run, minutes = (
                Path(scratch) / "run",
                round(course / speedup / 60 / 1.05, 2),
            )  # It may take 5% longer.
            options = "--out", run, "--minutes", minutes
            seconds, _, result = command("train", source("mnist"), *options, cache=Path(scratch) / "cache")
            score = course_score(fm.load(run), digits.test, 4 * len(digits.test))
        verdict = "reached" if score < COURSE_SCORE - NOISE else "NOT reached"
        print(
            f"--minutes {minutes}: {seconds:.1f} s, {result['steps']:,} steps, "
            f"score {score:.5f} ({verdict}), {course / seconds:.1f} times sooner",
            flush=True,
        )
