"""A model reads new images, and writes its results, as its own were stored."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from stubs import bars

import flowmatch as fm

BRIEF = {"steps": 60, "batch_size": 8, "report": False}


def first(written):
    return min(written.images.iterdir())


@pytest.mark.parametrize("white", [4095, 6000])
def test_a_stated_range_is_remembered(white, tmp_path):
    values = (bars()[0][..., 0] * (white / 255)).astype(np.uint16)
    np.save(data := tmp_path / "deep.npy", values)
    model = fm.train(data, tmp_path / "run", value_range=(0, white), **BRIEF).model
    assert fm.evaluate(model, data)["psnr"] == fm.evaluate(model, data, value_range=(0, white))["psnr"]

    Image.fromarray(values[0]).save(tmp_path / "one.png")
    kept = np.asarray(Image.open(first(fm.edit(model, tmp_path / "one.png", start=1, out=tmp_path / "edit"))))
    assert kept.dtype == np.uint16
    assert np.array_equal(kept, values[0])
    sample = np.asarray(Image.open(first(fm.sample(model, count=1, out=tmp_path / "sample"))))
    assert np.abs(sample - (fm.sample(model, count=1)[0, 0].numpy() + 1) * white / 2).max() <= 0.51


@pytest.mark.parametrize("channels", [2, 4, 6])
def test_any_number_of_channels_goes_through_every_command(channels, tmp_path):
    values = bars(channels=channels)[0] * np.linspace(0.01, 0.02, channels, dtype=np.float32) + 0.003
    np.savez(tmp_path / "set.npz", images=values, labels=bars()[1])
    model = fm.train(
        tmp_path / "set.npz", tmp_path / "run", value_range=(0, 6), **BRIEF | {"report": True}
    ).model
    for _ in range(2):
        written = fm.sample(model, count=2, out=tmp_path / "out", animate=True, overwrite=True)
    expected = (fm.sample(model, count=2)[0].permute(1, 2, 0).numpy() + 1) * 3
    picture = first(written)
    assert np.allclose(tifffile.imread(picture), expected, atol=1e-5)

    mask = np.tri(12, dtype=bool)
    edited = tifffile.imread(first(fm.edit(model, picture, mask=mask, out=tmp_path / "edit")))
    assert np.allclose(edited[~mask], expected[~mask], atol=1e-5)
    assert not np.allclose(edited[mask], expected[mask], atol=1e-2)
    others = [
        fm.denoise(model, picture, steps=2, out=tmp_path / "denoise"),
        fm.denoise(model, picture, noise_level=0.1, out=tmp_path / "clean"),
        fm.anagram(model, [0, 1], count=1, tries=1, steps=2, out=tmp_path / "anagram"),
    ]
    assert {tifffile.imread(first(each)).shape for each in others} == {(12, 12, channels)}


def test_samples_of_cut_outs_are_transparent(tmp_path):
    (tmp_path / "icons").mkdir()
    for number, bar in enumerate(bars(count=60)[0]):
        icon = np.concatenate([np.full((12, 12, 3), 255, np.uint8), 255 * (bar > 128).astype(np.uint8)], 2)
        Image.fromarray(icon).save(tmp_path / f"icons/{number}.png")
    model = fm.train(tmp_path / "icons", tmp_path / "run", **BRIEF | {"steps": 200}).model
    files = fm.sample(model, count=8, out=tmp_path / "out").images.iterdir()
    opacity = np.stack([np.asarray(Image.open(path).getchannel("A")) for path in files])
    assert (opacity < 30).mean() > 0.7
    assert (opacity > 200).mean() > 0.02


def test_inpainting_leaves_transparency_alone_and_redraws_an_erased_hole(bars_run, tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (24, 24, 4), dtype=np.uint8)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    hole, erased = np.zeros((24, 24), bool), photo.copy()
    hole[8:14, 6:16] = True
    erased[..., 3] = np.where(hole, 0, 255)
    written = fm.edit(bars_run, tmp_path / "photo.png", mask=Image.fromarray(erased), out=tmp_path / "out")
    result = np.asarray(Image.open(first(written)))
    assert np.array_equal((result != photo).any(2), hole)
    assert (result[hole, 3] == 255).all()
    assert torch.equal(
        fm.edit(bars_run, tmp_path / "photo.png", mask=hole)[0, 3] == 1,
        torch.from_numpy(result[..., 3] == 255),
    )
