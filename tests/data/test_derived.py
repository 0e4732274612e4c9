import numpy as np
import pytest
from PIL import Image

from flowmatch.data import describe_data

MASKS = "masks and other copies"
SHAPE = np.pad(np.full((12, 12), 255, np.uint8), 10)
SLOPE = np.add.outer(np.arange(32), np.arange(32)).astype(np.uint8) * 4


def photos(pictures, form, shape=(32, 32, 3), seed=0):
    return {form.format(number): pictures.noise(seed + number, shape) for number in range(4)}


@pytest.mark.parametrize("form", ["face_mask/{}.png", "face/{}_mask.png", "masks/face/{}.png"])
@pytest.mark.parametrize(
    ("mask", "shape"),
    [
        pytest.param(SHAPE, (32, 32, 3), id="black and white"),
        pytest.param(SHAPE, (32, 32), id="beside grey photos"),
        pytest.param(np.dstack([SHAPE, 255 - SHAPE, SHAPE // 2]), (32, 32, 3), id="in colour"),
        pytest.param(SLOPE, (32, 32, 3), id="soft"),
        pytest.param(np.arange(1024, dtype=np.uint16).reshape(32, 32), (32, 32), id="of 16 bits"),
    ],
)
def test_files_that_look_like_masks_are_left_out(tmp_path, pictures, form, mask, shape):
    pictures.write(
        tmp_path, photos(pictures, "face/{}.png", shape) | {form.format(n): mask for n in range(4)}
    )
    summary = describe_data(tmp_path)
    assert (summary.images_per_class, summary.left_out) == ({"face": 4}, {MASKS: 4})


@pytest.mark.parametrize("form", ["face_mask/{}.png", "face/{}_Mask.png"])
def test_photos_that_are_only_named_like_masks_stay(tmp_path, pictures, form):
    pictures.write(tmp_path, photos(pictures, "face/{}.png") | photos(pictures, form, seed=9))
    summary = describe_data(tmp_path)
    assert (summary.images, summary.left_out) == (8, {})


def test_a_class_of_photos_is_told_from_the_masks_beside_it(tmp_path, pictures):
    masks = {f"masks/face/{number}.png": SHAPE for number in range(4)}
    pictures.write(tmp_path, photos(pictures, "face/{}.png") | photos(pictures, "face_mask/{}.png") | masks)
    assert describe_data(tmp_path).images_per_class == {"face": 4, "face_mask": 4}


def test_small_copies_are_left_out(tmp_path, pictures):
    files = photos(pictures, "{}.png")
    small = {f"thumb_{name}": np.asarray(Image.fromarray(x).resize((16, 16))) for name, x in files.items()}
    assert describe_data(pictures.write(tmp_path, files | small)).left_out == {MASKS: 4}


def test_asking_for_the_folders_keeps_every_class_but_not_the_masks_within_one(tmp_path, pictures):
    masks = {f"{folder}/{n}.png": SHAPE for folder in ("face_mask", "face/masks") for n in range(4)}
    pictures.write(tmp_path, photos(pictures, "face/{}.png") | masks)
    assert describe_data(tmp_path).images_per_class == {"face": 4}
    assert describe_data(tmp_path, labels="folders").images_per_class == {"face": 4, "face_mask": 4}
    assert describe_data(tmp_path, labels="leaf").images == 12


@pytest.mark.parametrize(("are_masks", "classes"), [(True, ["face"]), (False, ["face", "face_mask"])])
def test_folders_of_arrays_are_told_apart_alike(tmp_path, pictures, are_masks, classes):
    for folder in ("face", "face_mask"):
        (tmp_path / folder).mkdir()
        for name, photo in photos(pictures, "{}.npy", (32, 32)).items():
            np.save(tmp_path / folder / name, SHAPE if are_masks and folder != "face" else photo)
    assert describe_data(tmp_path).classes == classes


@pytest.mark.parametrize("form", ["depth/{}.png", "images/{}-masklabel.png"])
def test_a_name_that_no_class_would_have_is_enough(tmp_path, pictures, form):
    pictures.write(tmp_path, photos(pictures, "images/{}.png") | photos(pictures, form, seed=9))
    assert describe_data(tmp_path).left_out == {MASKS: 4}
