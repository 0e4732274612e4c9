import numpy as np
import pytest
import torch
from PIL import Image
from stubs import bars, point_model

import flowmatch as fm
from flowmatch.data import open_data


def test_scores_are_means_of_per_image_psnr_under_each_images_class(tmp_path):
    levels = np.array([0, 51, 102, 153], dtype=np.uint8)
    images, labels = np.broadcast_to(levels[:, None, None], (4, 6, 6)), np.array([0, 1, 0, 1])
    np.savez(tmp_path / "flat.npz", x_train=images[:2] + 17, y_train=labels[:2], x_test=images, y_test=labels)
    guesses = torch.tensor([-0.4, -0.8, 1.0]).view(3, 1, 1, 1).expand(3, 1, 6, 6)
    # The model lists the classes in another order than the data does.
    model = fm.Model(point_model(guesses).flow, (1, 6, 6), ["1", "0"])

    def mean_psnr(*errors):
        return pytest.approx(np.mean([20 * np.log10(2 / error) for error in errors]), abs=1e-3)

    def score(**options):
        return fm.evaluate(model, tmp_path / "flat.npz", at=0.3, **options)["psnr"]

    assert score() == {"test": {"0.3": mean_psnr(0.2, 0.2, 0.6, 0.6)}}
    assert score(count=3) == {"test": {"0.3": mean_psnr(0.2, 0.2, 0.6)}}
    assert score(split="train", classes=False) == {"train": {"0.3": mean_psnr(2 - 2 / 15, 1.6 - 2 / 15)}}
    with pytest.raises(fm.UserError, match="only 4 images"):
        score(count=5)


def test_every_batch_size_sees_the_same_images_and_noise(bars_run, bars_file):
    first, second = (
        fm.evaluate(bars_run, bars_file, split=["train", "test"], batch_size=size)["psnr"] for size in (3, 64)
    )
    assert list(first["test"]) == ["0.1", "0.3", "0.6", "0.9", "0.95"]
    for split in ("train", "test"):
        assert first[split] == pytest.approx(second[split], abs=1e-3)


def test_held_out_images_never_enter_training(bars_file, tmp_path, monkeypatch):
    trained_on = set()
    objective = fm.Denoising.__call__

    def recording(self, flow, x1, *args, **options):
        if flow.training:
            trained_on.update(image.numpy().tobytes() for image in x1)
        return objective(self, flow, x1, *args, **options)

    monkeypatch.setattr(fm.Denoising, "__call__", recording)
    fm.train(bars_file, tmp_path, steps=8, batch_size=32)

    data = open_data(bars_file)
    assert len(data.test) == len(bars()[0]) - len(data.train) > 0
    assert trained_on == {image.numpy().tobytes() for image in data.train.images(slice(None))}


def test_the_data_is_labelled_as_it_was_for_training(tmp_path):
    for number, (image, label) in enumerate(zip(*bars(80, channels=3), strict=True)):
        (folder := tmp_path / "data" / f"camera{number % 3}" / f"bar{label}").mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(folder / f"{number}.png")
    run = fm.train(tmp_path / "data", tmp_path / "run", steps=2, labels="leaf", report=False).model
    assert fm.evaluate(run, tmp_path / "data") == fm.evaluate(run, tmp_path / "data", labels="leaf")
    assert fm.evaluate(run, tmp_path / "data")["conditional"]
    assert not fm.evaluate(run, tmp_path / "data", labels="folders")["conditional"]
