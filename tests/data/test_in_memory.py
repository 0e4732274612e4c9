"""Images that Python holds give the same result as their files."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision import datasets, transforms

import flowmatch as fm
from flowmatch.data import open_data

LEVELS = np.random.default_rng(0).integers(0, 256, (300, 6, 8, 3), np.uint8)
LABELS = np.arange(300) % 3
BYTES = torch.from_numpy(LEVELS).permute(0, 3, 1, 2)
FLOATS = BYTES / 127.5 - 1


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(LEVELS)

    def __getitem__(self, index):
        return self.item(index)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    np.savez(path := tmp_path_factory.mktemp("arrays") / "set.npz", x=LEVELS, y=LABELS)
    return path


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TensorDataset(FLOATS, torch.from_numpy(LABELS)), {}),
        (TensorDataset(BYTES, torch.from_numpy(LABELS)[:, None]), {}),
        (TensorDataset(BYTES / 255, torch.from_numpy(LABELS)), {"value_range": (0, 1)}),
        (Items(lambda index: (FLOATS[index], torch.tensor(LABELS[index]))), {}),
        (Items(lambda index: {"img": Image.fromarray(LEVELS[index]), "fine_label": LABELS[index]}), {}),
        (list(zip(LEVELS, map(str, LABELS), strict=True)), {}),
    ],
)
def test_labelled_images_have_the_fingerprint_of_their_file(data, options, stored):
    assert open_data(data, **options).fingerprint == open_data(stored).fingerprint


@pytest.mark.parametrize(
    "data", [FLOATS, FLOATS.double().requires_grad_(), BYTES, LEVELS, LEVELS / 127.5 - 1, list(FLOATS)]
)
@pytest.mark.parametrize("size", [None, 4])
def test_images_alone_do_too(data, size, stored):
    assert open_data(data, size=size).fingerprint == open_data(stored, size=size, classes=False).fingerprint


def test_a_torchvision_folder_brings_its_class_names_and_sizes(tmp_path):
    for index, name in enumerate(["cat", "dog", "dog"]):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray(LEVELS[index, index:]).save(tmp_path / name / f"{index}.png")
    folder = datasets.ImageFolder(tmp_path)
    summary = fm.info(Subset(Subset(folder, [2, 0]) + Subset(folder, [1]), [2, 0, 1]))
    assert summary["images_per_class"] == {"cat": 1, "dog": 2}
    assert summary["sizes"] == {"6x8": 1, "5x8": 1, "4x8": 1}

    (tmp_path / "cat/cut.png").write_bytes((tmp_path / "cat/0.png").read_bytes()[:80])
    listed = fm.info([(path, path.parent.name) for path in sorted(tmp_path.glob("*/*.png"))])
    assert (listed["images_per_class"], listed["sizes"]) == (summary["images_per_class"], summary["sizes"])
    assert [problem["name"] for problem in listed["problems"]] == [str(tmp_path / "cat/cut.png")]
    with pytest.raises(fm.UserError, match=r"Cannot read .*cut\.png"):
        fm.read_image(Image.open(tmp_path / "cat/cut.png"))


def test_samples_in_a_tensor_are_scored_in_their_own_range():
    samples = open_data("fourier:4").test.images(slice(8))
    expected = fm.evaluate(samples, "fourier:4", metric="residual")
    result = fm.evaluate(samples / 2 + 0.5, "fourier:4", metric="residual", value_range=(0, 1))
    assert result == expected | {"residual": pytest.approx(expected["residual"], rel=1e-5)}


def test_a_zip_leaves_out_runs_and_samples_as_its_folder_does(tmp_path):
    (tmp_path / "photos/a").mkdir(parents=True)
    Image.fromarray(LEVELS[0]).save(tmp_path / "photos/a/0.png")
    fm.train(tmp_path / "photos", tmp_path / "photos/runs/one", steps=1, report=False)
    fm.sample("digits", count=2, steps=1, out=tmp_path / "photos/samples")
    for folder, count in [("photos", 1), ("photos/samples", 2)]:
        zipped = shutil.make_archive(tmp_path / str(count), "zip", tmp_path, folder)
        assert fm.info(zipped)["images"] == fm.info(tmp_path / folder)["images"] == count


def test_a_run_on_a_dataset_with_random_transforms_resumes_and_is_scored(tmp_path):
    flip = transforms.RandomHorizontalFlip()
    data, before = Items(lambda index: (flip(FLOATS[index]), LABELS[index])), torch.get_rng_state()
    assert fm.train(data, tmp_path, steps=2, report=False).resumed_from == 0
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert fm.train(data, tmp_path, steps=2, report=False).resumed_from == 2
    assert fm.evaluate(tmp_path, data)["conditional"]
    with pytest.raises(fm.UserError, match="from_model="):
        fm.train(data, tmp_path, steps=3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (BYTES / 255, r"from 0 to 1.*value_range=\(0, 1\)"),
        (Items(lambda index: BYTES[index] / 255), "value_range"),
        (3 * FLOATS, "from -3 to 3"),
        (BYTES.long(), "int64"),
        (FLOATS.index_fill(0, torch.tensor([299]), torch.nan), "NaN"),
        (torch.randn(100, 2), "your own loop"),
        (LEVELS[0], r"not \(6, 8, 3\)"),
        (FLOATS[:0], "no images"),
        ([], "no images"),
        ((FLOATS, LABELS), "TensorDataset"),
        (DataLoader(TensorDataset(FLOATS)), "DataLoader"),
        (Items(lambda index: {"pixels": FLOATS[index]}), "pixels"),
        (Items(lambda index: (FLOATS[index], {"box": 1})), "classes=False"),
        (Items(lambda index: index), "not int"),
    ],
)
def test_what_is_not_clearly_images_is_refused_with_the_cause(data, cause, tmp_path):
    with pytest.raises(fm.UserError, match=cause):
        fm.train(data, tmp_path / "run", steps=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("options", [{}, {"size": 4}, {"channels": 1}, {"size": "5x9", "fit": "pad"}])
def test_every_form_of_one_image_reads_as_its_file(options, tmp_path):
    Image.fromarray(LEVELS[0]).save(tmp_path / "a.png")
    expected = fm.read_image(tmp_path / "a.png", **options)
    for form in (fm.to_pillow(FLOATS[0]), LEVELS[0], BYTES[0], BYTES[0].numpy(), FLOATS[0], FLOATS[:1]):
        assert torch.equal(fm.read_image(form, **options), expected)
    assert torch.equal(fm.read_image(LEVELS[0] / 255, value_range=(0, 1), **options), expected)
    for form in (LEVELS[0] / 255, BYTES[0].float()):
        with pytest.raises(fm.UserError, match="value_range"):
            fm.read_image(form, **options)
