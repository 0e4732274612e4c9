"""Every command that makes images, on every kind of model."""

import json

import numpy as np
import pytest
from PIL import Image
from stubs import Tiny, write_bars

import flowmatch as fm
from flowmatch.cli import main
from flowmatch.data import open_data

ONE, TWO = ["--prompt", "0"], ["--prompt", "0", "--prompt", "1"]
FEW = ["--count", "2", "--steps", "2"]
COMMANDS = {
    "sample": ["sample", *FEW],
    "denoise": ["denoise", "photo.png", "--steps", "4", "--at", "0.3", "--at", "0.6"],
    "clean": ["denoise", "photo.png", "--noise-level", "0.1"],
    "edit": ["edit", "photo.png", "--start", "0.3", *FEW],
    "prompted edit": ["edit", "photo.png", "--start", "0.3", *ONE, *FEW],
    "inpaint": ["edit", "photo.png", "--mask", "mask.png", *FEW],
    "invert": ["edit", "photo.png", "--invert", *FEW],
    "anagram": ["anagram", *TWO, "--view", "jigsaw", "--tries", "2", *FEW],
    "frequency": ["hybrid", *TWO, "--tries", "1", *FEW],
    "color": ["hybrid", *TWO, "--split", "color", "--tries", "1", *FEW],
    "motion": ["hybrid", *TWO, "--split", "motion", "--tries", "1", *FEW],
    "keep low": ["hybrid", "--image", "photo.png", "--keep", "low", *FEW],
    "keep gray": ["hybrid", "--image", "photo.png", "--keep", "gray", *FEW],
}
NO_PROMPTS = dict.fromkeys(["prompted edit", "anagram", "frequency", "color", "motion"], "no classes")
REFUSED = {
    "digits": dict.fromkeys(["color", "keep gray"], "grey images"),
    "own network": {},
    "latents": {"clean": "latents"},
    "pixnerd": {},
    "diffusers": NO_PROMPTS,
    "torchcfm": NO_PROMPTS,
}


@pytest.fixture(scope="module")
def models(pixnerd_folder, diffusers_folder, torchcfm_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    data = write_bars(folder / "bars.npz", channels=3)
    fm.train(data, folder / "run", steps=2, network=Tiny, report=False, previews=False)
    fm.train(data, folder / "latents", steps=2, size=32, autoencoder="bundled", report=False, previews=False)
    return {
        "latents": [folder / "latents"],
        "digits": ["digits"],
        "own network": [folder / "run", "--network", "stubs:Tiny"],
        "pixnerd": [pixnerd_folder, "--size", "32", "--more-tokens", "--precision", "float32"],
        "diffusers": [diffusers_folder],
        "torchcfm": [torchcfm_file],
    }


@pytest.mark.parametrize("kind", REFUSED)
def test_every_command_works_on_every_model_or_says_why_not(kind, models, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (36, 44, 3), dtype=np.uint8)).save("photo.png")
    Image.fromarray(np.tri(36, 44, dtype=bool)).save("mask.png")
    model, *options = map(str, models[kind])
    for name, (command, *arguments) in COMMANDS.items():
        line = [command, model, *arguments, *options, "--out", name, "--json"]
        if reason := REFUSED[kind].get(name):
            with pytest.raises(SystemExit, match="2"):
                main(line)
            assert reason in capsys.readouterr().err
            assert not (tmp_path / name).exists()
            continue
        main(line)
        result = json.loads(capsys.readouterr().out)
        images = [np.asarray(Image.open(path)) for path in (tmp_path / result["images"]).iterdir()]
        assert len(images) == (1 if name == "clean" else 2), name
        assert all(image.std() > 0 for image in images), name
        assert (images[0].shape[:2] == (36, 44)) == (name in ("clean", "inpaint")), name
    main(["info", model, "--json"])
    assert json.loads(capsys.readouterr().out)["parameters"] > 1000


@pytest.mark.parametrize("kind", ["pixnerd", "diffusers", "torchcfm"])
def test_the_psnr_of_a_pretrained_model_is_that_of_its_own_field(kind, models, bars_file, capsys):
    source, *options = map(str, models[kind])
    main(["evaluate", source, str(bars_file), "--count", "2", "--at", "0.9", *options, "--json"])
    reported = json.loads(capsys.readouterr().out)["psnr"]["test"]["0.9"]

    model = fm.load(source, **{"size": 32, "more_tokens": True} if kind == "pixnerd" else {})
    x1 = open_data(bars_file, size=model.shape[1:], channels=3).test.images(slice(2))
    x = 0.9 * x1 + 0.1 * model.noise(0, range(2), "evaluate")

    def psnr(velocity):
        return float((10 * (4 / (x + 0.1 * velocity - x1).square().mean((1, 2, 3))).log10()).mean())

    assert reported == pytest.approx(psnr(model.field(None)(x, 0.9)), abs=1e-3)
    assert reported != pytest.approx(psnr(0), abs=0.01)
