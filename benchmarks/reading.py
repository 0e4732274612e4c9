"""Row 8: from 500 JPEGs of 12 megapixels to images that are ready to train on."""

import io
import os
import time
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from flowmatch.data import open_data


def write_photos(folder: Path, count: int, size: tuple[int, int] = (4000, 3000)) -> Path:
    """The bundled photos, enlarged and given a sensor's grain, which makes files of a phone's size."""
    contents = []
    for name in ("cat", "coffee", "rocket"):
        photo = np.asarray(Image.open(files("flowmatch") / "bundled" / "photos" / f"{name}.jpg").resize(size))
        grain = np.random.default_rng(0).normal(0, 4, (*photo.shape[:2], 1)).astype(np.float32)
        Image.fromarray((photo + grain).clip(0, 255).astype(np.uint8)).save(
            file := io.BytesIO(), "JPEG", quality=90
        )
        contents.append(file.getvalue())
    for number in range(count):
        (folder / f"class {number % 2}").mkdir(parents=True, exist_ok=True)
        (folder / f"class {number % 2}" / f"{number}.jpg").write_bytes(contents[number % 3] + b"%d" % number)
    return folder


def main(count: int = 500) -> None:
    with TemporaryDirectory() as scratch:
        folder, os.environ["FLOWMATCH_CACHE"] = (
            write_photos(Path(scratch) / "photos", count),
            f"{scratch}/cache",
        )
        steps = transforms.Compose(
            [transforms.Resize(64), transforms.CenterCrop(64), transforms.PILToTensor()]
        )
        marks = [time.perf_counter()]
        for _ in DataLoader(datasets.ImageFolder(folder, steps), batch_size=25, num_workers=2):
            pass
        for _ in range(2):
            marks.append(time.perf_counter())
            open_data(folder, size=64)
        theirs, first, again = np.diff([*marks, time.perf_counter()])
        megabytes = sum(path.stat().st_size for path in folder.rglob("*.jpg")) / count / 1e6
    print(
        f"{megabytes:.1f} MB each. torchvision {theirs:.1f} s; "
        f"ours {first:.1f} s ({theirs / first:.1f} times sooner), then {again:.3f} s"
    )
