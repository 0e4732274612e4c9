"""Time and peak memory at a usual size, and at ten times that."""

import contextlib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.machine import Finished, command


def _digits(count: int, classes: int) -> str:
    """Written in pieces, because a child's peak memory starts from its parent's."""
    folder = Path(f"{count}-{classes}")
    folder.mkdir()
    with (folder / "train-images-idx3-ubyte").open("wb") as file:
        file.write(np.array([0x803, count, 28, 28], ">i4").tobytes())
        for start in range(0, count, 1000):
            file.write(np.random.default_rng(start).bytes(1000 * 784))
    labels = np.array([0xC01, count, *(np.arange(count) % classes)], ">i4")
    (folder / "train-labels-idx1-ubyte").write_bytes(labels.tobytes())
    return str(folder)


def _images(count: int) -> Finished:
    return command("train", _digits(count, 10), "--out", f"i{count}", "--steps", 20, cache=Path("cache"))


def _classes(count: int) -> Finished:
    return command("train", _digits(20_000, count), "--out", f"c{count}", "--steps", 20, cache=Path("cache"))


def _samples(count: int) -> Finished:
    return command("sample", "digits", "--out", f"s{count}", "--count", count, "--steps", 1, "--guidance", 1)


def _cells(count: int) -> Finished:
    base = "data = 'mnist-5k'\nsteps = 1\nbatch_size = 2\nnetwork = 'mlp'\nparameters = '200k'"
    axes = f"weighting = {[f'power:{power / 10}' for power in range(count // 2)]}"
    Path("study.toml").write_text(f"seeds = 2\n[base]\n{base}\n[axes]\n{axes}\n[evaluate]\ncount = 2\n")
    return command("study", "study.toml", "--out", f"study{count}")


def main() -> None:
    jobs = {
        "images": (_images, 50_000),
        "classes": (_classes, 100),
        "samples": (_samples, 5000),
        "cells": (_cells, 20),
    }
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, (job, usual) in jobs.items():
            for count in (usual, 10 * usual):
                seconds, peak, _ = job(count)
                print(f"{count:,} {name}: {seconds:.1f} s, {peak / 1e9:.2f} GB", flush=True)
