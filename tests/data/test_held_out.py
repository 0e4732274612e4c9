"""What is held out, what is left out, and the size that a set gets."""

import numpy as np
import pytest
from PIL import Image

from flowmatch.core.errors import UserError
from flowmatch.data import describe_data, open_data

REPEATS = "test images that repeat a training image"


def test_repeats_of_training_images_are_counted_and_not_held_out(tmp_path, pictures, events):
    one, two, three, new = (pictures.noise(seed, (64, 64, 3)) for seed in range(4))
    files = {
        "train/a/1.png": one,
        "train/a/2.png": two,
        "train/a/3.jpg": pictures.encode(three, "JPEG"),
        "test/a/copy.png": one,
        "test/a/saved-again.bmp": pictures.encode(two, "BMP"),
        "test/a/tagged.jpg": pictures.encode(three, "JPEG", comment="other metadata"),
        "test/a/new.png": new,
    }
    summary = describe_data(pictures.write(tmp_path, files))
    assert (summary.train, summary.test, summary.images_per_class) == (3, 1, {"a": 4})
    assert summary.left_out == {REPEATS: 3}
    assert pictures.class_by_picture(open_data(tmp_path, observe=events), ["test"]) == {new.tobytes(): "a"}
    assert events.notices == [f"Left out: {REPEATS} (3)."]
    assert len(open_data(tmp_path, size=1).test) == 1


def test_repeats_in_arrays_are_not_held_out(tmp_path, pictures):
    images = pictures.noise(0, (10, 8, 8))
    np.savez(tmp_path / "set.npz", x_train=images[:7], x_test=images[4:])
    np.testing.assert_array_equal(pictures.levels(open_data(tmp_path / "set.npz").test)[..., 0], images[7:])
    np.savez(tmp_path / "set.npz", x_train=images, x_test=images)
    assert len(open_data(tmp_path / "set.npz").test) == 0


def test_every_class_is_trained_and_copies_stay_on_one_side(pictures):
    images = pictures.noise(0, (1400, 6, 6))
    items = [*zip(images[:1000], range(1000), strict=True), *((image, 1000) for image in images[800:])]
    data = open_data(items)
    assert set(data.train.labels) == set(range(1001))
    train, test = (set(pictures.class_by_picture(data, [split])) for split in ("train", "test"))
    assert 10 < len(test) < 35
    assert not train & test


def test_unreadable_images_and_unused_splits_are_counted(tmp_path, pictures):
    pictures.write(tmp_path, ["train/1.png", "test/2.png", "val/3.png", "val/4.png"])
    summary = describe_data(pictures.write(tmp_path, {"train/5.png": b""}))
    assert summary.left_out == {"unreadable": 1, "outside the training and held-out splits": 2}


@pytest.mark.parametrize(
    ("own", "side", "expected"),
    [
        ((218, 178), 32, (35, 29)),
        ((218, 178), 64, (71, 58)),
        ((218, 178), 256, (218, 178)),
        ((256, 256), 48, (48, 48)),
        ((300, 1200), 64, (32, 128)),
        ((28, 28), 64, (28, 28)),
        ((64, 64), 32, (64, 64)),
        ((32, 100), 32, (32, 100)),
    ],
)
def test_one_large_size_follows_the_budget_and_keeps_its_proportions(own, side, expected):
    assert open_data([Image.new("L", own[::-1])], fallback_side=side).shape == (1, *expected)


@pytest.mark.parametrize("read", [open_data, describe_data])
def test_labels_that_could_have_no_effect_are_refused(pictures, read):
    for source, classes in [("fourier:4", True), (pictures.noise(0, (3, 8, 8)), True), ("mnist-5k", False)]:
        with pytest.raises(UserError, match="`labels`"):
            read(source, labels="leaf", classes=classes)


def test_a_lone_image_that_its_hash_would_hold_out_is_trained(pictures):
    held_out = pictures.levels(open_data(pictures.noise(0, (100, 6, 6))).test)[0].astype(np.uint8)
    data = open_data([(held_out, "lone"), (np.zeros_like(held_out), "other")])
    assert (sorted(data.train.labels), len(data.test)) == ([0, 1], 0)
