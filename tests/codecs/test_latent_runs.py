"""Training on an autoencoder's latents, and using the model."""

import json
import shutil
import time
from importlib.resources import files

import numpy as np
import pytest
import torch
from PIL import Image
from stubs import Stop, same_weights, stop_at, write_bars, write_photos

import flowmatch as fm
from flowmatch.codecs.autoencoders import open_autoencoder
from flowmatch.codecs.student import Student
from flowmatch.core.events import ignore
from flowmatch.data import open_data
from flowmatch.evaluation.copying import CopyFinder
from flowmatch.training.encoding import Views, encode, views_wanted

BRIEF = {"steps": 12, "batch_size": 4, "parameters": "100k", "previews": False, "report": False}
SMALL = BRIEF | {"size": 32, "autoencoder": "bundled"}
BUNDLED = files("flowmatch") / "bundled" / "autoencoder.safetensors"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("latent")
    fm.train(photos, folder, **SMALL | {"steps": 150, "batch_size": 8, "report": True})
    return folder


def is_red(images):
    return (images[:, 0] > images[:, 2]).float().mean((1, 2)) > 0.5


def test_large_colour_photos_go_to_latents_and_other_images_stay_on_pixels(tmp_path):
    def trained(data, name, **options):
        model = fm.load(
            fm.train(data, tmp_path / name, **BRIEF | {"steps": 2, "parameters": None} | options).model
        )
        return model.shape, model.state_shape

    photos = write_photos(tmp_path / "photos", count=2)
    assert trained(photos, "usual") == ((3, 128, 128), (32, 16, 16))
    assert trained(photos, "none", autoencoder="none") == ((3, 64, 64),) * 2
    assert trained(photos, "grey", grey=True) == ((1, 64, 64),) * 2
    assert trained(photos, "small", size=32) == ((3, 32, 32),) * 2
    assert trained(write_bars(tmp_path / "bars.npz", channels=3), "bars") == ((3, 12, 12),) * 2
    assert trained(torch.rand(4, 3, 96, 96).numpy() * 2 - 1, "floats")[1][0] == 3


def test_a_latent_model_learns_its_classes(run):
    assert is_red(fm.sample(run, "red", count=6)).all()
    assert not is_red(fm.sample(run, "blue", count=6)).any()


def test_a_stopped_run_resumes_exactly_even_without_its_cache(photos, tmp_path, monkeypatch):
    fm.train(photos, tmp_path / "straight", **SMALL, mirror=True)
    for step in (1, 2, 7):  # Before, at and after the step of the weaker model.
        with pytest.raises(Stop):
            fm.train(photos, tmp_path / "stopped", **SMALL, mirror=True, observe=stop_at(step))
    monkeypatch.setenv("FLOWMATCH_CACHE", str(tmp_path / "cache"))
    assert fm.train(photos, tmp_path / "stopped", **SMALL, mirror=True).resumed_from == 7
    assert same_weights(tmp_path / "straight", tmp_path / "stopped")


def test_each_view_is_encoded_by_itself_and_a_torn_cache_is_mended(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWMATCH_CACHE", str(tmp_path))
    images, autoencoder = open_data(photos, size=32), open_autoencoder("bundled", torch.device("cpu"))
    count = len(images.train)
    assert views_wanted(images, mirror=True) == 32 * count
    encode(images, autoencoder, True, count, ignore)
    cached = max(tmp_path.glob("**/*.f16"), key=lambda path: path.stat().st_size)
    cached.write_bytes(cached.read_bytes()[:-100])

    latents = encode(images, autoencoder, True, 3 * count, ignore).train
    views = Views(images.train, True).images(np.arange(3 * count))
    assert torch.equal(views[count : 2 * count], views[:count].flip(-1))
    assert not torch.equal(views[2 * count :], views[:count])
    torch.testing.assert_close(latents.images(slice(None)), autoencoder.encode(views), atol=0.05, rtol=0)
    assert np.array_equal(latents.labels == 1, is_red(views))


def test_encoding_stops_at_its_deadline(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWMATCH_CACHE", str(tmp_path))
    images, autoencoder = open_data(photos, size=32), open_autoencoder("bundled", torch.device("cpu"))
    assert len(encode(images, autoencoder, False, 500, ignore, deadline=0).train) == 16


def test_latents_go_when_their_images_do(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWMATCH_CACHE", str(cache := tmp_path / "cache"))
    fm.train(torch.rand(4, 3, 32, 32) * 2 - 1, tmp_path / "tensor", **SMALL)
    assert not list(cache.glob("**/*.f16"))
    fm.train(photos := write_photos(tmp_path / "photos", count=2), tmp_path / "run", **SMALL)
    assert list(cache.glob("**/*.f16"))
    (photos / "red/0.jpg").unlink()
    open_data(photos, size=32)
    assert not list(cache.glob("**/*.f16"))


def test_a_slow_start_does_not_cut_the_encoding_short(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWMATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("flowmatch.training.planning.seconds_per_step", lambda *_: 1.0)
    options = SMALL | {"steps": None, "minutes": 10, "started": time.monotonic() - 400}
    with pytest.raises(Stop):
        fm.train(photos, tmp_path / "run", **options | {"observe": stop_at(1)})
    assert json.loads((tmp_path / "run/config.json").read_text())["views"] > 500


@pytest.mark.parametrize("mirror", [False, True])
def test_a_copy_of_a_crop_that_was_trained_on_is_found(mirror):
    coarse = torch.randn(60, 3, 10, 10, generator=torch.Generator().manual_seed(0))
    pictures = torch.nn.functional.interpolate(coarse, 32, mode="bicubic").tanh()
    images = open_data(pictures[:40])
    views, rows = Views(images.train, mirror), np.arange(len(images.train))
    finder = CopyFinder(images.train, rows, images.test, mirror, views.crops(400))
    matches = finder.match([views.images(np.arange(300, 400))])
    assert all(map(finder.is_copy, matches))
    assert [match.row for match in matches] == views.rows(np.arange(300, 400)).tolist()
    assert not any(map(finder.is_copy, finder.match([pictures[40:]])))


def test_guidance_steers_away_from_the_weaker_self_even_without_classes(photos, tmp_path):
    model = fm.load(fm.train(photos, tmp_path, **SMALL, classes=False).model)
    x, t = model.noise(0, range(2)), torch.zeros(2)
    weak, strong = (flow(x, t, None) for flow in (model.flow.weaker(), model.flow))
    assert not torch.allclose(weak, strong, atol=1e-3)
    drawn = fm.sample(model, count=2, steps=1, solver="euler", guidance=3)
    expected = model.card.codec.decode(x + weak + 3 * (strong - weak))
    torch.testing.assert_close(drawn, expected, atol=0.05, rtol=0)


def test_a_model_names_its_autoencoder_by_digest_and_never_by_path(photos, run, tmp_path):
    Student(32, 8).save(other := tmp_path / "other.safetensors")
    with pytest.raises(fm.UserError, match="another autoencoder"):
        fm.load(run, autoencoder=other)

    own = shutil.copy(BUNDLED, tmp_path / "private-name.safetensors")
    fm.train(photos, tmp_path / "run", **SMALL | {"autoencoder": own})
    for name in ("model.safetensors", "config.json", "README.md"):
        assert b"private-name" not in (tmp_path / "run" / name).read_bytes()
    with pytest.raises(fm.UserError, match="autoencoder"):
        fm.load(tmp_path / "run")
    assert fm.sample(fm.load(tmp_path / "run", autoencoder=own), count=1).shape == (1, 3, 32, 32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"size": 36}, "sides 8 divides"),
        ({"grey": True}, "colour"),
        ({"parameterization": "bounded"}, "bounds"),
    ],
)
def test_what_latents_cannot_do_is_refused(changes, message, photos, tmp_path):
    with pytest.raises(fm.UserError, match=message):
        fm.train(photos, tmp_path / "run", **SMALL | changes)
    assert not (tmp_path / "run").exists()


def test_a_fine_tune_keeps_its_parents_latents(photos, run, tmp_path):
    options = {"steps": 3, "batch_size": 4, "report": False, "from_model": run}
    child = fm.load(fm.train(photos, tmp_path / "child", **options).model)
    assert child.card.codec.model_dump() == fm.load(run).card.codec.model_dump()
    torch.testing.assert_close(child.flow.weak.state_dict(), fm.load(run).flow.weak.state_dict())
    assert is_red(fm.sample(child, "red", count=4)).all()
    assert fm.load(fm.train(photos, tmp_path / "grown", **options, size=64).model).state_shape == (32, 8, 8)
    with pytest.raises(fm.UserError, match="works on latents"):
        fm.train(photos, tmp_path / "pixels", **options, autoencoder="none")


def test_inpainting_keeps_the_pixels_outside_the_mask(run):
    photo, mask = fm.sample(run, "blue", count=1)[0], torch.zeros(1, 32, 32, dtype=torch.bool)
    mask[:, :, 13:] = True
    (edited,) = fm.edit(run, photo, "red", mask=mask, count=1)
    torch.testing.assert_close(edited[..., :13], photo[..., :13], atol=1e-5, rtol=0)
    assert (edited - photo)[0, :, 16:].mean() > 0.1


def test_an_illusion_is_made_of_pixels(run):
    """A red picture is blue once it is negated, which negating its latents would not ensure."""
    assert is_red(fm.anagram(run, ["red", "blue"], view="negate", count=2, tries=1).images).all()
    assert not is_red(fm.anagram(run, ["blue", "red"], view="negate", count=2, tries=1).images).any()


def test_psnr_is_that_of_the_decoded_estimate(photos, run):
    model = fm.load(run)
    x1 = open_data(photos, size=32).train
    reported = fm.evaluate(run, photos, at=0.99, split="train", count=len(x1))["psnr"]["train"]["0.99"]
    pictures, codec = x1.images(slice(None)), model.card.codec
    errors = (codec.decode(codec.encode(pictures)) - pictures).square().mean((1, 2, 3))
    assert reported == pytest.approx(float((10 * (4 / errors).log10()).mean()), abs=1)


@pytest.mark.parametrize("command", [fm.tune, fm.distill])
def test_few_steps_still_draw_the_class(command, run, tmp_path):
    command(run, tmp_path / "few.safetensors", steps=2, minutes=0.02)
    assert is_red(fm.sample(tmp_path / "few.safetensors", "red", count=4)).all()


def test_two_processes_train_one_latent_model(photos, tmp_path):
    fm.train(photos, tmp_path, **SMALL, devices=2, device="cpu")
    assert fm.load(tmp_path).card.autoguided


def test_a_study_of_large_photos_stays_on_pixels(photos, tmp_path):
    (design := tmp_path / "study.toml").write_text(
        "[base]\nsteps = 1\nbatch_size = 2\nsize = 96\n[axes]\nweighting = ['noise']\n[evaluate]\ncount = 1\n"
    )
    fm.study(design, tmp_path / "study", data=photos, workers=1)
    (cell,) = (tmp_path / "study").glob("cells/*/run")
    assert fm.load(cell).state_shape == (3, 96, 96)


@pytest.mark.slow
def test_stable_diffusions_autoencoder_trains_and_is_found_again_by_its_name(photos, tmp_path):
    name = "stabilityai/sd-vae-ft-mse"
    few = [(Image.open(path), path.parent.name) for path in sorted(photos.glob("*/[01].jpg"))]
    fm.train(
        few, tmp_path, **SMALL | {"autoencoder": name, "steps": 250, "size": 64}
    )  # It distorts smaller pictures.
    assert fm.load(tmp_path).state_shape == (4, 8, 8)
    assert name in json.dumps(fm.info(tmp_path))
    red, blue = (fm.sample(tmp_path, colour, count=4).mean((0, 2, 3)) for colour in ("red", "blue"))
    assert red[0] > 0 > blue[0]
    assert blue[2] > 0 > red[2]
