"""Misses and false alarms of the report's check for copies, on runs whose answer is known."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

import flowmatch as fm
from benchmarks.machine import source
from flowmatch.core.pictures import sheet
from flowmatch.data import open_data
from flowmatch.evaluation.copying import CopyFinder
from flowmatch.runs.copy_check import check_copying
from flowmatch.runs.folder import RunFolder

Examples = list[tuple[Tensor, str | None]]


def _frames(image: Tensor, count: int, shake: int = 0) -> list[Tensor]:
    """At 16 pixels, with noise, and moved by up to `shake` quarters of a pixel."""
    large = interpolate(image[None], 64 + 2 * shake, mode="bilinear")
    corners = torch.randint(2 * shake + 1, (count, 2)).tolist()
    crops = torch.cat([large[..., y : y + 64, x : x + 64] for y, x in corners])
    small = interpolate(crops, 16, mode="area")
    return list((small + 0.02 * torch.randn_like(small)).clamp(-1, 1))


def _bursts(images: Tensor, count: int, shake: int = 0, label: str | None = None) -> Examples:
    return [(frame, label) for image in images for frame in _frames(image, count, shake)]


def _cases() -> Iterator[tuple[str, bool, Examples, bool]]:
    """Each with its name, whether it copies, its images and whether they are mirrored."""
    cifar, mnist = open_data(source("cifar10")).train, open_data(source("mnist")).train
    rows = slice(40_000, 43_100)  # The check's constants were chosen on other images.
    photos, digits = cifar.images(rows), mnist.images(rows)[:3000]

    def classed(images: Tensor, labels: np.ndarray) -> Examples:
        return [(_frames(image, 1)[0], f"{label:02d}") for image, label in zip(images, labels, strict=False)]

    yield "5 photos in 10 frames each", True, _bursts(photos[:5], 10, 1), False
    yield "6 photos in 40 shaky frames each, mirrored", True, _bursts(photos[5:11], 40, 4), True
    yield "1 photo in 30 frames", True, _bursts(photos[11:12], 30, 1), False
    yield "8 digits", True, _bursts(digits[:8], 1), False
    yield "30 classes of 1 photo", True, classed(photos[20:50], np.arange(30)), False
    last = _bursts(photos[50:51], 30, 1, "29")
    yield (
        "30 classes, the last of them 1 burst",
        True,
        classed(photos[100:970], np.arange(870) % 29) + last,
        False,
    )
    yield "3,000 photos in 10 classes", False, classed(photos[100:], cifar.labels[rows][100:]), False
    yield "1,000 photos in 3 frames each", False, _bursts(photos[100:1100], 3, 1), True
    yield "3,000 photos in 1,000 classes", False, classed(photos[100:], np.arange(3000) % 1000), False
    yield "3,000 digits in 10 classes", False, classed(digits, mnist.labels[rows]), False
    ones = mnist.images(np.flatnonzero(mnist.labels == 1)[-2000:-1000])
    yield f"{len(ones):,} handwritten ones", False, _bursts(ones, 1), False


def _runs(pictures: Path) -> None:
    for number, (name, copies, examples, mirror) in enumerate(_cases()):
        with TemporaryDirectory() as scratch:
            fm.train(examples, scratch, steps=300, batch_size=32, mirror=mirror, previews=False, report=False)
            config = RunFolder(Path(scratch)).read_config()
            assert config is not None
            check = check_copying(fm.load(scratch), open_data(examples), config.plan.recipe)
        verdict = check.verdict
        outcome = "right" if verdict.copying == copies else "MISS" if copies else "FALSE ALARM"
        print(f"{number}. {name}: {verdict.copies} of {verdict.samples} are copies; {outcome}", flush=True)
        samples = [*check.shown[:12], *check.other_copies[:8]]
        rows = [each.image for each in samples] + [check.finder.original(each.match) for each in samples]
        fm.to_pillow(sheet(torch.stack(rows), len(samples))).save(pictures / f"{number}.png")


def _large_images() -> None:
    """Training images that have lost detail and colour, as through an autoencoder, against new ones."""
    data = open_data(source("flowers"), size=128)
    started = time.process_time()
    finder = CopyFinder(data.train, np.arange(len(data.train)), data.test, mirror=True)
    for name, split in [("training", data.train), ("held-out", data.test)]:
        images = split.images(split.spread(150))
        soft = interpolate(interpolate(images, 16, mode="area"), 128, mode="bicubic")
        lossy = 0.9 * soft + 0.05 * torch.randn(len(soft), 3, 1, 1) + 0.1 * torch.randn_like(soft)
        print(f"{sum(map(finder.is_copy, finder.match([lossy])))} of {len(lossy)} {name} images are copies")
    print(f"{len(data.train):,} images of 128 pixels: {time.process_time() - started:.1f} s of CPU time")


def main(pictures: Path = Path("runs/copying")) -> None:
    """`pictures` gets each run's samples above their nearest training images, to confirm its answer."""
    torch.manual_seed(0)
    pictures.mkdir(parents=True, exist_ok=True)
    _runs(pictures)
    _large_images()
