"""Rows 4 and 7: what `tune` and `distill` keep of a model's quality in few steps."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import flowmatch as fm
from benchmarks.digit_reader import train_reader
from benchmarks.machine import STORE, source
from flowmatch.data import open_data
from flowmatch.evaluation.distances import frechet_distance, moments


def rms(images: Tensor, converged: Tensor) -> float:
    return float((images - converged).square().mean().sqrt())


def tuning(names: tuple[str, ...] = ("digits", "cifar10"), minutes: float = 2) -> None:
    """`digits` is measured as it ships. The CIFAR-10 model is trained for ten minutes, once, and tuned."""
    for name in names:
        model, count = "digits", 500
        if name == "cifar10":
            if not (STORE / name).exists():
                fm.train(source(name), STORE / name, minutes=10)
            model, count = (
                fm.tune(STORE / name, STORE / "tuned.safetensors", minutes=minutes, overwrite=True).model,
                60,
            )
        options = {"model": fm.load(model, precision="float32"), "count": count, "guidance": 2}
        converged = fm.sample(**options, solver="ab2", steps=120)
        for solver, steps in [("euler", 50), ("ab2", 8), (None, 8)]:
            error = rms(fm.sample(**options, solver=solver, steps=steps), converged)
            print(f"{name}: {steps} {solver or 'fitted'} steps have an error of {error:.4f}", flush=True)


def distilling(student: Path | None = None, minutes: float = 5) -> None:
    """On a small classifier's 128 features, against 10,000 training digits."""
    student = (
        student or fm.distill("digits", STORE / "student.safetensors", minutes=minutes, overwrite=True).model
    )
    digits = open_data(source("mnist"))
    reader = train_reader(digits.train)
    reference = moments(reader.features(digits.train.images(slice(10_000)) + 1).numpy())
    sets = {
        "real": digits.test.images(digits.test.spread(2000)),
        "teacher at 50 steps": fm.sample("digits", count=2000, steps=50),
        "teacher at 2 steps": fm.sample("digits", count=2000, steps=2),
        "student at 2 steps": fm.sample(student, count=2000),
    }
    for name, images in sets.items():
        distance = frechet_distance(moments(reader.features(images + 1).numpy()), reference)
        right = (
            ""
            if name == "real"
            else f", {np.mean((reader.read(images) == torch.arange(2000) % 10).numpy()):.1%} as asked"
        )
        print(f"{name}: Frechet distance {distance:.2f}{right}", flush=True)
