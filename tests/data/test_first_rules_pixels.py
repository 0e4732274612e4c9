"""A run that version 0.1.0 began resumes on its own pixels. The fingerprints are those that it computed."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from flowmatch.data import open_data


def draw(shape, top=256, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, top, shape).astype(dtype)


def files(folder, images, names="a/{}.tif"):
    """Uncompressed and without a version, since the split follows each file's bytes."""
    for number, image in enumerate(images):
        (path := folder / names.format(number)).parent.mkdir(parents=True, exist_ok=True)
        photometric = "rgb" if image.ndim == 3 else "minisblack"
        tifffile.imwrite(path, image, photometric=photometric, metadata=None, software=False)
    return folder


def array(folder, values, **others):
    np.savez(folder / "set.npz", x=values, **others)
    return folder / "set.npz"


def sprites():
    return np.concatenate([np.full((60, 8, 8, 3), 255, np.uint8), draw((60, 8, 8, 1), 2) * 255], 3)


def repeated(folder):
    return files(files(folder, draw((9, 8, 8)), "train/{}.tif"), draw((12, 8, 8)), "test/{}.tif")


SETS = {
    "12-bit grey": lambda to: (files(to, draw((60, 8, 8), 4096, np.uint16)), {}),
    "12-bit grey in a range": lambda to: (
        files(to, draw((60, 8, 8), 4096, np.uint16)),
        {"value_range": (0, 4095), "size": 5},
    ),
    "16-bit colour": lambda to: (files(to, draw((60, 8, 8, 3), 4096, np.uint16)), {"value_range": (0, 4095)}),
    "sprites": lambda to: (files(to, sprites()), {"size": "6x9", "fit": "pad"}),
    "four floats": lambda to: (array(to, draw((60, 8, 8, 4), 1000, float) / 999), {"value_range": (0, 1)}),
    "12-bit array": lambda to: (array(to, draw((60, 8, 8), 4096, np.uint16)), {}),
    "classes of one": lambda to: (array(to, draw((60, 8, 8)), y=np.arange(60)), {}),
    "repeats": lambda to: (repeated(to), {}),
    "portraits": lambda to: (files(to, draw((3, 218, 178))), {"fallback_side": 32}),
    "large": lambda to: (files(to, draw((3, 300, 200))), {"fallback_side": 32}),
    "tensor": lambda to: (torch.tensor(draw((60, 4, 8, 8), 1000, float) / 500 - 1), {}),
    "pillow sprites": lambda to: (list(map(Image.fromarray, sprites())), {"value_range": (0, 9)}),
    "pillow 12-bit": lambda to: (list(map(Image.fromarray, draw((60, 8, 8), 4096, np.uint16))), {}),
}
RELEASED = {
    "12-bit grey": "9cd922a1621b07483a3e548f11e39c9a",
    "12-bit grey in a range": "86079534aa8697f110d425164ebd9d18",
    "16-bit colour": "56342b14ac55523962147b33609f041d",
    "sprites": "551258e129f576fd8ed00925925e466f",
    "four floats": "98e96d7deca846fd59d5813e50c05d7e",
    "12-bit array": "4b6fd35e8627978ddea0e8e25f7990c6",
    "classes of one": "85cf3378b525692edf5bc5b47fc409a3",
    "repeats": "1e515a1c88e13c100687d63d2fdb946c",
    "portraits": "a37243e1b298d86f509705a0e845be25",
    "large": "dd3ee040b2abf9e0ac9d73b61a73108a",
    "tensor": "d14454f7da009a349c6e37586ed0fadb",
    "pillow sprites": "f220c56e8d3db3cfee1614ba43011c96",
    "pillow 12-bit": "9b13484b7da8fee9892d51ead9e6559f",
}
REAL = {
    "mnist-5k": "1739a55506b06e5ad434c299cf414414",
    "MNIST": "23ace1521467aaec61f15bd58cc2f8ae",
    "flowers64.zip": "0f53e7774e0139e9c391d57c4990be8a",
}


@pytest.mark.parametrize("name", SETS)
def test_the_first_rules_give_the_released_fingerprint(tmp_path, name):
    source, options = SETS[name](tmp_path)
    assert open_data(source, **options).fingerprint != RELEASED[name]
    assert open_data(source, rules=1, **options).fingerprint == RELEASED[name]


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("name", REAL)
def test_ordinary_sets_keep_their_fingerprint(request, name, rules):
    source = name if name == "mnist-5k" else request.getfixturevalue("shared") / name
    assert open_data(source, rules=rules).fingerprint == REAL[name]


def test_a_set_read_by_the_first_rules_says_how(tmp_path):
    found = open_data(SETS["12-bit array"](tmp_path)[0], rules=1).pixel_format
    assert (found.dtype, found.white, found.deep) == ("uint16", 65535, False)
