import gc
import json
import shutil

import pytest
import torch
from repositories import PIXNERD_FIXTURE
from safetensors.torch import load_file
from torch.testing import assert_close

import flowmatch as fm
from benchmarks.random_qwen import write_qwen
from flowmatch.conditioning import Text
from flowmatch.pretrained.pixnerd import PixNerd, loading
from flowmatch.pretrained.pixnerd.cached import CachedPixNerd
from flowmatch.pretrained.pixnerd.text import encode
from flowmatch.runtime import memory
from flowmatch.sampling.grids import grid

CASES = load_file(PIXNERD_FIXTURE / "cases.safetensors")
EXTRAS = load_file(PIXNERD_FIXTURE / "extras.safetensors")
CPU = torch.device("cpu")


@pytest.fixture
def network():
    network = PixNerd(**json.loads((PIXNERD_FIXTURE / "config.json").read_text()))
    weights = load_file(PIXNERD_FIXTURE / "weights.safetensors")
    network.load_state_dict({name.removeprefix("ema_denoiser."): value for name, value in weights.items()})
    return network.requires_grad_(False)


def inputs(tensors, case):
    return [tensors[f"{case}.{name}"] for name in "xty"]


def as_model(network, features, size):
    text = Text(encoder=lambda prompts: torch.stack([features[each] for each in prompts]))
    model = fm.Model(fm.Flow(CachedPixNerd(network, None)), (3, *size), sampler=loading.AUTHORS_SAMPLER)
    return model.updated(conditioning=text)


@pytest.mark.parametrize("case", ["case0", "case1", "case2"])
def test_a_pass_equals_the_authors(network, case):
    assert_close(network(*inputs(CASES, case)), CASES[f"{case}.out"], atol=1e-5, rtol=0)


def test_scaled_patches_equal_the_authors(network):
    pixels = tuple(round(16 * factor) for factor in EXTRAS["scaled.factors"].tolist())
    assert_close(network(*inputs(EXTRAS, "scaled"), pixels), EXTRAS["scaled.out"], atol=1e-5, rtol=0)


def test_inner_tensors_equal_the_authors(network):
    seen = {}
    outputs = {"time": network.t_embedder.mlp, "text": network.text_refine_blocks[-1]}
    outputs |= {
        "patch_embed": network.s_embedder.proj,
        "block0": network.blocks[0],
        "trunk": network.blocks[2],
    }
    for name, module in outputs.items():
        module.register_forward_hook(lambda _, given, output, name=name: seen.update({name: output}))
    for name, module in {"pixel_embed": network.blocks[3], "field0": network.blocks[4]}.items():
        module.register_forward_pre_hook(lambda _, given, name=name: seen.update({name: given[0]}))
    network(*inputs(CASES, "case1"))
    assert {f"trace.{name}" for name in seen} == {name for name in EXTRAS if name.startswith("trace.")}
    for name, value in seen.items():
        assert_close(value.flatten(), EXTRAS[f"trace.{name}"].flatten(), atol=1e-4, rtol=0)


def test_the_default_sampler_equals_the_authors(network):
    noise = EXTRAS["sampler.noise"]
    features = {f"prompt {row}": y for row, y in enumerate(EXTRAS["sampler.y"])} | {
        "": EXTRAS["sampler.y_null"][0]
    }
    model = as_model(network, features, noise.shape[2:])
    assert grid(6, shift=model.sampler.shift) == pytest.approx(EXTRAS["sampler.times"].tolist())
    for _ in range(2):  # The second run takes every text key from those kept.
        images = fm.sample(model, list(features)[:-1], noise=noise, steps=6)
        assert_close(images, EXTRAS["sampler.out"], atol=1e-4, rtol=0)


def test_the_full_size_network_has_the_listed_shapes():
    with torch.device("meta"):
        shapes = {f"ema_denoiser.{name}": list(value.shape) for name, value in PixNerd().state_dict().items()}
    assert shapes == json.loads((PIXNERD_FIXTURE / "full-size-shapes.json").read_text())


def test_the_savings_are_exact_and_are_made(network):
    generator = torch.Generator().manual_seed(0)
    features = dict(zip(["a", "b", ""], torch.randn(3, 7, 20, generator=generator), strict=True))
    x = torch.randn(2, 3, 128, 144, generator=generator).repeat(2, 1, 1, 1)
    prompts = ["a", "b", "", ""]
    plain = [
        network(x[row, None], torch.tensor([0.3]), features[each][None]) for row, each in enumerate(prompts)
    ]
    rows = {"text": [], "image": []}
    for name, module in [("text", network.text_refine_blocks[0]), ("image", network.blocks[0].attn.qkv_x)]:
        module.register_forward_pre_hook(lambda _, given, name=name: rows[name].append(len(given[0])))
    field = as_model(network, features, (128, 144)).field(prompts)
    for _ in range(2):
        assert_close(field(x, 0.3), torch.cat(plain), atol=1e-5, rtol=0)
    assert rows == {"text": [3], "image": [2, 2]}


def test_the_exact_field_of_one_image_ends_on_it(network, monkeypatch):
    image = torch.rand(3, 32, 32) * 2 - 1
    monkeypatch.setattr(network, "timing", lambda t, timing=network.timing: timing(t)._replace(embedding=t))
    monkeypatch.setattr(
        network,
        "velocity",
        lambda x, timing, keys, *_: ((image - x) / (1 - timing.embedding)).expand(
            len(keys[0][0]), -1, -1, -1
        ),
    )
    model = as_model(network, {"a": torch.ones(7, 20), "": torch.zeros(7, 20)}, (32, 32))
    assert_close(fm.sample(model, "a", count=1)[0], image, atol=1e-4, rtol=0)


def test_a_repository_gives_the_averaged_network_on_the_encoders_features(network, pixnerd_folder):
    from transformers import AutoTokenizer, Qwen3Model

    tokenizer = AutoTokenizer.from_pretrained(pixnerd_folder / "text_encoder")
    qwen = Qwen3Model.from_pretrained(pixnerd_folder / "text_encoder")
    tokens, pad = tokenizer("fox").input_ids, tokenizer.pad_token_id
    fox = qwen(torch.tensor([tokens + [pad] * 4]), torch.tensor([[1] * 3 + [0] * 4])).last_hidden_state
    long = qwen(torch.tensor([tokenizer("a very ").input_ids])).last_hidden_state
    blank = qwen(torch.tensor([[pad]])).last_hidden_state.expand(1, 7, -1)

    model = fm.load(pixnerd_folder, size="32x48", more_tokens=True)
    x = torch.randn(3, 3, 32, 48)
    expected = network(x, torch.full((3,), 0.4), torch.cat([fox, long, blank]).detach())
    assert_close(model.field(["fox", "a very long prompt", None])(x, 0.4), expected, atol=1e-4, rtol=0)
    rounded = fm.load(pixnerd_folder, size="32x48", more_tokens=True, precision="bfloat16")
    error = rounded.field(["fox", "a very long prompt", ""])(x, 0.4) - expected
    assert 1e-4 < error.std() / expected.std() < 0.05


def test_prompts_are_encoded_once_and_the_encoder_is_freed(pixnerd_folder, monkeypatch):
    calls = []
    monkeypatch.setattr(
        loading, "encode", lambda prompts, **rest: calls.append(prompts) or encode(prompts, **rest)
    )
    model = fm.load(pixnerd_folder, size=32, more_tokens=True)
    fm.anagram(model, ["a", "b"], steps=2, count=2, batch_size=1)
    fm.sample(model, ["b", "a"], steps=2)
    assert calls == [["a", "b", ""]]
    assert not [each for each in gc.get_objects() if type(each).__name__ == "Qwen3Model"]


def test_sizes(pixnerd_folder):
    assert fm.load(pixnerd_folder).shape == (3, 512, 512)
    assert fm.sample(fm.load(pixnerd_folder, size="64x96", precision="float32"), "a", steps=1).shape == (
        1,
        3,
        64,
        96,
    )
    with pytest.raises(fm.UserError, match="32 divides"):
        fm.load(pixnerd_folder, size=48)
    with pytest.raises(fm.UserError, match="only 28x28"):
        fm.load("digits", size=64)


def test_the_hub_id_fetches_the_pinned_files(pixnerd_folder, tmp_path, monkeypatch):
    shutil.copy(pixnerd_folder / "model.ckpt", tmp_path)
    asked = []

    def download(repository, *, kind, patterns, revision=None):
        asked.append((repository, revision, patterns))
        return pixnerd_folder / "text_encoder" if "Qwen" in repository else tmp_path

    monkeypatch.setattr("flowmatch.core.hub.download", download)
    monkeypatch.setattr(memory, "free_memory", lambda device: 2e9)
    with pytest.raises(fm.UserError, match=r"needs about 13\.2 GB .* 2\.0 GB is free.*bfloat16"):
        fm.load(loading.REPOSITORY, precision="float32")
    assert not any("model.ckpt" in patterns for *_, patterns in asked)

    monkeypatch.setattr(memory, "free_memory", lambda device: 20e9)
    monkeypatch.setattr(loading, "_DOWNLOAD_BYTES", 1e18)
    with pytest.raises(fm.UserError, match="GB of disk"):
        fm.load(loading.REPOSITORY)
    monkeypatch.setattr(loading, "_DOWNLOAD_BYTES", 1)
    assert fm.sample(fm.load(loading.REPOSITORY, size=32, precision="float32"), "a", steps=1).isfinite().all()
    assert [each[:2] for each in asked[-2:]] == [
        (loading.REPOSITORY, loading.REVISION),
        (loading.ENCODER, loading.ENCODER_REVISION),
    ]


def test_an_encoder_without_its_tokenizer_is_refused(pixnerd_folder, tmp_path):
    shutil.copytree(
        pixnerd_folder / "text_encoder", tmp_path / "qwen", ignore=shutil.ignore_patterns("token*")
    )
    with pytest.raises(fm.UserError, match="tokenizer"):
        fm.sample(fm.load(pixnerd_folder, text_encoder=tmp_path / "qwen"), "a")


def test_another_encoder_is_refused(pixnerd_folder, tmp_path):
    model = fm.load(pixnerd_folder, text_encoder=write_qwen(tmp_path, width=24))
    with pytest.raises(fm.UserError, match="Qwen3 of width 20"):
        fm.sample(model, "a")


def test_each_row_may_have_a_time_of_its_own(network):
    generator = torch.Generator().manual_seed(0)
    x, features = torch.randn(3, 3, 32, 32, generator=generator), torch.randn(3, 7, 20, generator=generator)
    t = torch.tensor([0.2, 0.7, 0.2])
    assert_close(CachedPixNerd(network, None)(x, t, features), network(x, t, features), atol=1e-5, rtol=0)
