import json
import pickle
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from stubs import FromDenoiser, Gaussian, point_model, write_bars

import flowmatch as fm
from flowmatch.core.pixels import to_levels
from flowmatch.data import open_data
from flowmatch.evaluation import features
from flowmatch.evaluation.distances import frechet_distance, moments


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """Random weights in the layout of the standard ones, scaled so that features neither die nor explode."""
    from torch_fidelity import feature_extractor_inceptionv3 as inception

    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng():
        torch.manual_seed(0)
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(inception.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = inception.FeatureExtractorInceptionV3("stand-in", ["2048"])
        for module in network.modules():
            if isinstance(module, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(module.weight)
    path = tmp_path_factory.mktemp("inception") / "stand-in.pth"
    torch.save(network.state_dict(), path)
    return path


@pytest.fixture
def pixel_features(monkeypatch, tmp_path):
    """A few pixels in place of DINOv2, and a list of how many images each call was given."""
    calls = []

    def extractor(weights, device):
        return features.Extractor(
            "pixels", str(weights), 6, lambda x: calls.append(len(x)) or x[:, 0, 0, :6], device
        )

    monkeypatch.setitem(features.EXTRACTORS, "dinov2", extractor)
    monkeypatch.setenv("FLOWMATCH_CACHE", str(tmp_path / "cache"))
    return calls


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_fid_and_kid_equal_torch_fidelitys_given_the_same_weights(stand_in, bars_run, bars_file):
    import torch_fidelity

    class Images(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return to_levels(self.tensors[0][index]).expand(3, -1, -1)

    ours = fm.evaluate(
        bars_run, bars_file, metric=["fid", "kid"], count=8, reference_count=10, inception_weights=stand_in
    )
    theirs = torch_fidelity.calculate_metrics(
        input1=Images(fm.sample(bars_run, count=8)),
        input2=Images(open_data(bars_file).train.images(slice(10))),
        feature_extractor_weights_path=str(stand_in),
        fid=True,
        kid=True,
        kid_subset_size=8,
        cuda=False,
        cache=False,
        verbose=False,
    )
    assert theirs["frechet_inception_distance"] > 0.5
    assert ours["fid"] == pytest.approx(theirs["frechet_inception_distance"], abs=0.001)
    assert ours["kid"] == pytest.approx(theirs["kernel_inception_distance_mean"], rel=1e-3, abs=1e-6)


def test_other_features_have_other_names_and_the_result_records_the_protocol(
    pixel_features, bars_run, bars_file
):
    notices = []
    options = {"count": 13, "reference_count": 21, "steps": 3, "solver": "euler", "guidance": 1.5, "seed": 4}
    result = fm.evaluate(
        bars_run, bars_file, metric="fd-dinov2", batch_size=5, observe=notices.append, **options
    )
    assert "fid" not in result
    assert sum(pixel_features) == 13 + 21 + result["beside_real"]["real"]["count"]
    assert {"count": 13, "steps": 3, "solver": "euler", "guidance": 1.5}.items() <= result["samples"].items()
    assert result["reference"] == {
        "split": "train",
        "count": 21,
        "fingerprint": open_data(bars_file).fingerprint,
    }
    assert (list(result["features"]), result["seed"]) == (["pixels"], 4)
    assert any("Warning" in getattr(notice, "text", "") for notice in notices)


def test_a_folder_of_samples_scores_as_the_model_does(pixel_features, bars_run, bars_file, tmp_path):
    fm.sample(bars_run, count=40, out=tmp_path / "out")
    metrics = ["fd-dinov2", "precision-dinov2", "recall-dinov2"]
    of_model = fm.evaluate(bars_run, bars_file, metric=metrics, count=40)
    of_folder = fm.evaluate(tmp_path / "out", bars_file, metric=metrics)
    assert of_folder["samples"]["count"] == 40
    assert [of_folder[name] for name in metrics] == pytest.approx([of_model[name] for name in metrics])
    with pytest.raises(fm.UserError, match="psnr needs one"):
        fm.evaluate(tmp_path / "out", bars_file)


def test_reference_features_are_reused_only_for_the_same_data_and_weights(
    pixel_features, bars_run, bars_file, tmp_path
):
    def images_read(data, **options):
        pixel_features.clear()
        fm.evaluate(bars_run, data, metric="fd-dinov2", count=4, reference_count=30, steps=1, **options)
        return sum(pixel_features) - 4

    assert [images_read(bars_file), images_read(bars_file)] == [30 + 4, 0]  # With four held-out images.
    label = next((tmp_path / "cache" / "features").glob("*.json"))
    assert images_read(write_bars(tmp_path / "other.npz", seed=1)) == 30 + 4
    assert images_read(bars_file, dinov2_weights="other") == 30 + 4

    label.write_text(json.dumps(json.loads(label.read_text()) | {"data": "something else"}))
    with pytest.raises(fm.UserError, match="belong to other data"):
        images_read(bars_file)


def test_scores_stand_beside_those_of_as_many_real_images(pixel_features, tmp_path):
    random = np.random.default_rng(0)
    labels, halves = np.arange(200) % 2, np.array([[1] * 3 + [0] * 3, [0] * 3 + [1] * 3])
    levels = 200 * halves[labels][:, None] + random.integers(0, 50, (200, 6, 6))
    np.savez(path := tmp_path / "halves.npz", images=levels.astype(np.uint8), labels=labels)
    data = open_data(path)
    # Both of its classes draw the first one's picture.
    drawn = data.train.images(np.flatnonzero(data.train.labels == 0)[:1]).expand(3, -1, -1, -1)
    model = fm.Model(point_model(drawn).flow, data.shape, data.classes)

    samples, real = fm.evaluate(model, path, metric="fd-dinov2", count=8, guidance=1)["beside_real"].values()
    assert (samples["count"], samples["recognised-dinov2"]) == (8, 0.5)
    assert (real["count"], real["recognised-dinov2"]) == (8, 1)
    held_out, train = (
        to_levels(each.images(rows))[:, 0, 0].numpy()
        for each, rows in [(data.test, data.test.spread(8)), (data.train, slice(None))]
    )
    assert real["fd-dinov2"] == pytest.approx(frechet_distance(moments(held_out), moments(train)))
    assert samples["fd-dinov2"] > real["fd-dinov2"]
    many = fm.evaluate(model, path, metric="fd-dinov2", count=100, guidance=1)["beside_real"]
    assert many["samples"]["count"] == many["real"]["count"] == len(data.test)


def test_missing_weights_are_an_error_before_any_sampling(bars_file, tmp_path, monkeypatch):
    def offline(*_):
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    model = point_model(torch.zeros(1, 1, 12, 12))
    with pytest.raises(fm.UserError, match="`inception_weights`"):
        fm.evaluate(model, bars_file, metric=["psnr", "fid"])
    with pytest.raises(fm.UserError, match="`dinov2_weights`"):
        fm.evaluate(model, bars_file, metric="fd-dinov2", dinov2_weights=tmp_path)
    assert model.flow.network.rows == []


def test_inception_weights_cannot_run_code(bars_run, bars_file, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "weights.pth").write_bytes(pickle.dumps(MakesAFile(), protocol=2))
    with pytest.raises(fm.UserError, match="not a file of"):
        fm.evaluate(bars_run, bars_file, metric="fid", inception_weights=tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("offset", "excess"), [(0, 0), (0.1, 0.01 * (4 + 1))])
def test_excess_is_the_distance_from_the_exact_posterior(offset, excess):
    exact = Gaussian(mean=0, deviation=0.5)
    network = FromDenoiser(lambda x, t, label: exact.denoiser(x, t) + offset, "clean")
    result = fm.evaluate(
        fm.Model(fm.Flow(network, "clean"), (1, 8, 8)), "gaussian:0.5", metric="excess", at=0.5
    )
    assert result["excess"]["test"]["0.5"] == pytest.approx(excess, abs=1e-6)


def test_a_models_residual_comes_with_the_datas_own(bars_file):
    model = point_model(torch.full((1, 1, 32, 32), 0.25))
    result = fm.evaluate(model, "fourier:16,count=10", metric="residual", count=4)
    assert result["residual"] == pytest.approx(1024 * 0.25**2, rel=1e-4)
    assert result["data-residual"] == pytest.approx(0.38, rel=0.25)
    with pytest.raises(fm.UserError, match="needs the data fourier:M"):
        fm.evaluate(model, bars_file, metric="residual")


@pytest.mark.slow
def test_dinov2_features_match_the_reference_pipeline_and_prefer_sharp_digits():
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    images = open_data("mnist-5k").train.images(slice(4))
    processor = AutoImageProcessor.from_pretrained(features.DINOV2, size={"shortest_edge": 224})
    pictures = [Image.fromarray(levels[0].numpy()).convert("RGB") for levels in to_levels(images)]
    with torch.no_grad():
        theirs = AutoModel.from_pretrained(features.DINOV2)(**processor(pictures, return_tensors="pt"))
    ours = features.dinov2(None, torch.device("cpu"))(images)
    assert torch.cosine_similarity(ours, theirs.pooler_output).min() > 0.99

    options = {"metric": "fd-dinov2", "count": 50, "reference_count": 100}
    good, blurred = (
        fm.evaluate("digits", "mnist-5k", steps=steps, **options)["fd-dinov2"] for steps in (20, 1)
    )
    assert good < 0.7 * blurred
