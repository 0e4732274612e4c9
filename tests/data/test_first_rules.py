"""Under the first rules, a folder gives the images, order, labels and splits that version 0.1 gave."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from flowmatch.data import open_data


def grey(level):
    """Not compressed, so that the bytes, and with them the order, are the same with every library."""
    return b"P5 8 8 255\n" + bytes([level]) * 64


def files(names, **others):
    return {name: grey(level) for level, name in enumerate(names.split())} | others


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(contents):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)

    return written(write)


def planes(*levels):
    return np.stack([np.full((8, 8), level, np.uint8) for level in levels])


def stack(buffer):
    first, *rest = map(Image.fromarray, planes(7, 8, 9))
    first.save(buffer, "TIFF", save_all=True, append_images=rest)


OUTPUT = files("a/1.pgm b/2.pgm c/3.pgm d/4.pgm d/grid.png d/images/0.png") | {
    "b/metrics.jsonl": b"",
    "c/.flowmatch-results": b"",
    "d/images/.flowmatch-results": b"",
    "d/.flowmatch-files": b"grid.png\n",
}
LAYOUTS = {
    "table": files("x/1.pgm x/2.pgm y/3.pgm") | {"metadata.csv": b"file_name,label\n1.pgm,a\n2.pgm,b"},
    "clutter": files("a/1.pgm a/1-mask.pgm a/2.pgm #recycle/3.pgm thumbnails/4.pgm @eaDir/5.pgm"),
    "cover": files("images/a/1.pgm images/a/2.pgm images/b/3.pgm images/b/4.pgm cover.pgm"),
    "pairs": files("trainA/1.pgm trainB/2.pgm testA/3.pgm testB/4.pgm"),
    "splits": files("train/a/1.pgm train/b/2.pgm val/a/3.pgm test/b/4.pgm"),
    "output": OUTPUT,
    "zipped output": {"a.zip": zipped({f"top/{name}": content for name, content in OUTPUT.items()})},
    "zipped samples": {"a.zip": zipped(files("s/grid.png s/images/0.png") | {"s/.flowmatch-results": b""})},
    "preview": {"a.zip": zipped(files("1.pgm 2.pgm 3.pgm")), "preview.pgm": grey(9)},
    "shards": {f"part{n}.zip": zipped({"x.pgm": grey(n)}) for n in (1, 2)},
    "pages": {"a.tif": written(stack)},
    "planes": {f"{n}.npy": written(lambda file, n=n: np.save(file, planes(n, n + 1, n + 2))) for n in (0, 3)},
    "latents": files("1.pgm 2.pgm")
    | {f"{n}.npz": written(lambda file, n=n: np.savez(file, planes(n + 10, n + 20))) for n in (1, 2)},
    "images as labels": {"a.npz": written(lambda file: np.savez(file, x=planes(1, 2), y=planes(3, 4)))},
}


def outcome(data):
    """Each image's level and class, for training and then held out."""
    return " | ".join(
        " ".join(
            f"{round((image[0, 0, 0].item() + 1) * 127.5)}{':' + data.classes[label] if label >= 0 else ''}"
            for image, label in zip(split.images(slice(None)), split.labels, strict=True)
        )
        for split in (data.train, data.test)
    )


# These are the results of `outcome(open_data(folder))` in version 0.1.
RELEASED = {
    "table": "2:y 1:x 0:x | ",
    "clutter": "2:a 1:a 4:thumbnails 0:a 3:#recycle | ",
    "cover": "2:images 1:images 4 0:images 3:images | ",
    "pairs": "2:testA 1:trainB 0:trainA 3:testB | ",
    "splits": "1:b 0:a | 3:b",
    "output": "4:d 0:a 3:d | ",
    "zipped output": "4:d 0:a 3:d | ",
    "zipped samples": "1:images 0 | ",
    "preview": "9 | ",
    "shards": "2:part2 1:part1 | ",
    "pages": "7 | ",
    "planes": "0 1 2 3 4 5 | ",
    "latents": "11 21 12 22 | ",
    "images as labels": "1 2 | ",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_first_rules_read_as_the_release_did(tmp_path, pictures, layout):
    assert outcome(open_data(pictures.write(tmp_path, LAYOUTS[layout]), rules=1)) == RELEASED[layout]
