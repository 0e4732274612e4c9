import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import flowmatch
from flowmatch.data import describe_data, open_data, read_image


def test_mnist_5k_is_small_balanced_and_shuffled():
    assert (Path(flowmatch.__file__).parent / "bundled/mnist-5k.npz").stat().st_size < 10**6
    data = open_data("mnist-5k")
    assert (data.name, data.shape) == ("mnist-5k", (1, 28, 28))
    assert describe_data("mnist-5k").images_per_class == dict.fromkeys("0123456789", 500)
    assert 200 < len(data.test) < 300
    assert len(set(data.test.labels[:50])) == 10
    ink = data.train.images(slice(None)).mean((1, 2, 3)).numpy()
    by_digit = [ink[data.train.labels == digit].mean() for digit in range(10)]
    assert (np.argmin(by_digit), np.argmax(by_digit)) == (1, 0)


def test_mnist_has_its_published_statistics(shared):
    data = open_data(shared / "MNIST")
    assert (len(data.train), len(data.test)) == (60_000, 10_000)
    assert (data.train.labels[:5].tolist(), data.test.labels[:5].tolist()) == (
        [5, 0, 4, 1, 9],
        [7, 2, 1, 0, 4],
    )
    x = (data.test.images(slice(None)) + 1) / 2
    assert (x.mean().item(), x.std().item()) == pytest.approx((0.1325, 0.3105), abs=1e-4)


def test_cifar10_has_its_published_statistics(shared):
    data = open_data(shared / "cifar10/test-00000-of-00001.parquet")
    assert [data.classes[label] for label in data.train.labels[:2]] == ["cat", "ship"]
    total = sum(split.images(slice(None)).double().sum((0, 2, 3)) for split in (data.train, data.test))
    assert ((total / (10_000 * 32 * 32) + 1) / 2).tolist() == pytest.approx(
        [0.4942, 0.4851, 0.4504], abs=1e-4
    )


def test_flowers_have_their_classes(shared):
    summary = describe_data(shared / "flowers64.zip")
    counts = {"daisy": 633, "dandelion": 898, "roses": 641, "sunflowers": 699, "tulips": 799}
    assert (summary.images_per_class, summary.sizes, summary.problems) == (counts, {"64x64": 3670}, [])


def test_real_photos_in_eight_orientations_agree(shared):
    first, *others = (read_image(path, (32, 40)) for path in sorted(shared.glob("formats/exif/*.jpg")))
    assert len(others) == 7
    assert max((other - first).abs().mean() for other in others) < 0.02


def test_a_real_cmyk_jpeg_matches_its_rendering(shared, pictures):
    result = pictures.levels(read_image(shared / "formats/jpeg/video-001.cmyk.jpeg"))
    with Image.open(shared / "formats/jpeg/video-001.cmyk.png") as expected:
        assert np.abs(result - np.asarray(expected.convert("RGB"))).mean() < 1


@pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")
def test_pngsuite_matches_libpng(shared, pictures):
    decode_image = pytest.importorskip("torchvision.io").decode_image
    for path in shared.glob("formats/pngsuite/*.png"):
        # torchvision neither unpacks fewer bits nor gives a palette an alpha channel.
        if path.stem[-2:] in ("08", "16") and "3p" not in path.stem:
            rgba = decode_image(str(path), mode="RGBA").permute(1, 2, 0).numpy()
            rgba = rgba / np.iinfo(rgba.dtype).max
            expected = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
            assert np.abs(pictures.levels(read_image(path, channels=3)) - expected).max() <= 2, path.name


def test_every_format_and_photo_reads_as_one_folder(shared, tmp_path, pictures):
    paths = [path for name in ("formats", "photos") for path in (shared / name).rglob("*.*")]
    for path in paths:
        shutil.copy(path, tmp_path)
    data = open_data(tmp_path)
    assert (len(data.train) + len(data.test), data.shape, data.problems) == (48, (3, 32, 32), ())
    alone = (pictures.levels(read_image(path, 32, 3)) for path in paths if path.suffix != ".txt")
    assert set(pictures.class_by_picture(data)) == {image.astype(np.uint8).tobytes() for image in alone}
