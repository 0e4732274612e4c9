import json
import shutil
from importlib.resources import files

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from flowmatch.codecs import autoencoders, taef2
from flowmatch.codecs.autoencoders import open_autoencoder
from flowmatch.codecs.student import Student
from flowmatch.core.errors import UserError
from flowmatch.core.pixels import from_levels
from flowmatch.core.tensor_files import read_header
from scripts import make_autoencoder

CPU = torch.device("cpu")
PHOTOS = files("flowmatch") / "bundled" / "photos"
WEIGHTS = "diffusion_pytorch_model.safetensors"


def opened(source):
    return open_autoencoder(source, CPU, "float32")


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1


def photos(side):
    pictures = [Image.open(PHOTOS / f"{name}.jpg") for name in ("cat", "coffee", "rocket")]
    levels = np.stack([ImageOps.fit(picture, (side, side)) for picture in pictures])
    return from_levels(torch.from_numpy(levels).permute(0, 3, 1, 2))


def psnr(x, y):
    return 10 * torch.log10(4 / (x - y).square().mean((1, 2, 3)))


def halved(pixels):
    small = F.interpolate(pixels, scale_factor=0.5, mode="bilinear", antialias=True)
    return F.interpolate(small, scale_factor=2, mode="bilinear")


def write_kl(folder, **changes):
    torch.manual_seed(0)
    network = pytest.importorskip("diffusers").AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 3,
        up_block_types=["UpDecoderBlock2D"] * 3,
        block_out_channels=[4] * 3,
        norm_num_groups=2,
        **{"latent_channels": 5, "scaling_factor": 0.5, "shift_factor": 0.25} | changes,
    )
    network.save_pretrained(folder)
    return network.eval().requires_grad_(False)


def write_tiny(folder):
    torch.manual_seed(0)
    network = pytest.importorskip("diffusers").AutoencoderTiny(
        encoder_block_out_channels=[8] * 4,
        decoder_block_out_channels=[8] * 4,
        num_encoder_blocks=[1] * 4,
        num_decoder_blocks=[1] * 4,
    )
    network.save_pretrained(folder)
    return network.eval().requires_grad_(False)


@pytest.mark.parametrize("inner", ["", "vae"])
def test_a_variational_autoencoder_gives_diffusers_mean_shifted_and_scaled(tmp_path, inner):
    theirs, ours, pixels = write_kl(tmp_path / inner), opened(tmp_path), noise(2, 3, 16, 24)
    mean = theirs.encode(pixels).latent_dist.mean
    assert (ours.channels, ours.stride) == (5, 4)
    torch.testing.assert_close(ours.encode(pixels), (mean - 0.25) * 0.5, atol=1e-4, rtol=0)
    decoded = ours.decode((mean - 0.25) * 0.5)
    torch.testing.assert_close(decoded, theirs.decode(mean).sample.clamp(-1, 1), atol=1e-4, rtol=0)


def test_a_tiny_autoencoder_agrees_with_diffusers(tmp_path):
    theirs, ours = write_tiny(tmp_path), opened(tmp_path)
    pixels, latents = noise(2, 3, 16, 24), 3 * noise(2, 4, 2, 3)
    assert (ours.channels, ours.stride) == (4, 8)
    torch.testing.assert_close(ours.encode(pixels), theirs.encode(pixels).latents)
    torch.testing.assert_close(ours.decode(latents), theirs.decode(latents).sample.clamp(-1, 1))


def test_taef2_without_its_pooling_is_diffusers_tiny_autoencoder_in_either_published_form(tmp_path):
    theirs = pytest.importorskip("diffusers").AutoencoderTiny(latent_channels=32).requires_grad_(False)
    for weight in theirs.parameters():
        weight *= 1.7  # As first drawn, they would let the input fade to nothing.
    blank = torch.nn.ModuleDict({"encoder": taef2._Encoder(), "decoder": taef2._Decoder()}).state_dict()
    weights = {name: 0 * value for name, value in blank.items() if ".pool." in name} | theirs.state_dict()
    (hub := tmp_path / "hub").mkdir()
    safetensors.torch.save_file(weights, hub / "taef2.safetensors")
    for half, first in (("encoder", 0), ("decoder", 1)):
        split = [(name.split(".", 3), value) for name, value in weights.items() if name.startswith(half)]
        renamed = {f"{int(position) + first}.{rest}": value for (_, _, position, rest), value in split}
        torch.save(renamed, tmp_path / f"taef2_{half}.pth")

    pixels, latents = noise(1, 3, 16, 24), 3 * noise(1, 32, 2, 3)
    forms = [opened(source) for source in (hub, hub / "taef2.safetensors", tmp_path)]
    for ours in forms:
        torch.testing.assert_close(ours.encode(pixels), theirs.encode(pixels).latents)
        torch.testing.assert_close(ours.decode(latents), theirs.decode(latents).sample.clamp(-1, 1))
    assert len({ours.digest for ours in forms}) == 1


def test_a_hub_id_is_opened_from_the_files_that_are_asked_for(tmp_path, monkeypatch):
    write_tiny(tmp_path / "hub")

    def download(repo_id, kind, patterns):
        return shutil.copytree(
            tmp_path / "hub", tmp_path / "cache", ignore=lambda _, all: {*all} - {*patterns}
        )

    monkeypatch.setattr(autoencoders, "download", download)
    assert opened("someone/tiny").digest == opened(tmp_path / "hub").digest


def test_the_digest_changes_with_any_weight_or_the_scale_but_not_with_the_precision(tmp_path):
    network = write_kl(tmp_path / "first")
    write_kl(tmp_path / "scaled", scaling_factor=0.6)
    network.decoder.conv_out.bias[0] += 1e-3
    network.save_pretrained(tmp_path / "changed")
    assert len({opened(folder).digest for folder in tmp_path.iterdir()}) == 3
    assert open_autoencoder(tmp_path / "first", CPU, "bfloat16").digest == opened(tmp_path / "first").digest


def test_many_rows_go_through_in_small_batches_and_give_what_each_gives_alone():
    autoencoder, pixels, sizes = opened("bundled"), noise(5, 3, 128, 256), []
    for half in (autoencoder.encoder, autoencoder.decoder):
        half.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    latents = autoencoder.encode(pixels)
    decoded = autoencoder.decode(latents)
    assert sizes == [2, 2, 1, 2, 2, 1]
    torch.testing.assert_close(latents[3:4], autoencoder.encode(pixels[3:4]), atol=1e-4, rtol=0)
    torch.testing.assert_close(decoded[3:4], autoencoder.decode(latents[3:4]), atol=1e-4, rtol=0)
    assert autoencoder.encode(pixels[:0]).shape == (0, 32, 16, 32)


def test_bfloat16_gives_nearly_the_same_pictures_as_float32():
    exact, quick, pixels = opened("bundled"), open_autoencoder("bundled", CPU, "bfloat16"), photos(32)
    decoded = quick.decode(quick.encode(pixels))
    assert decoded.dtype == torch.float32
    assert 35 < psnr(decoded, exact.decode(exact.encode(pixels))).min() < 90


def test_opening_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    opened("bundled")
    assert torch.equal(torch.get_rng_state(), before)


def test_the_bundled_autoencoder_is_small_and_keeps_more_than_a_picture_of_half_the_size():
    autoencoder, pixels = opened("bundled"), photos(128)
    assert (files("flowmatch") / "bundled" / "autoencoder.safetensors").stat().st_size < 8e6
    decoded = autoencoder.decode(autoencoder.encode(pixels))
    assert psnr(decoded, pixels).mean() > psnr(halved(pixels), pixels).mean()


@pytest.mark.parametrize("stride", [2, 4, 8, 16])
def test_a_student_of_any_stride_is_stored_whole(tmp_path, stride):
    student, pixels = Student(6, stride).half().float().requires_grad_(False), noise(1, 3, 32, 48)
    student.save(tmp_path / "student.safetensors")
    stored, latents = opened(tmp_path / "student.safetensors"), student.encoder(pixels)
    assert (stored.channels, stored.stride) == (6, stride)
    torch.testing.assert_close(stored.encode(pixels), latents)
    torch.testing.assert_close(stored.decode(latents), student.decoder(latents).clamp(-1, 1))


@pytest.mark.parametrize(
    ("method", "shape", "message"),
    [
        ("encode", (1, 3, 16, 20), "multiples of 8, not 20 x 16"),
        ("encode", (1, 1, 16, 16), r"pictures of shape \(B, 3, H, W\), not \(1, 1, 16, 16\)"),
        ("encode", (3, 16, 16), "pictures of shape"),
        ("decode", (1, 4, 2, 2), r"latents of shape \(B, 32, H, W\)"),
    ],
)
def test_a_wrong_shape_is_refused(method, shape, message):
    with pytest.raises(UserError, match=message):
        getattr(opened("bundled"), method)(torch.zeros(shape))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "holds no autoencoder.*AutoencoderKL or AutoencoderTiny"),
        ("config.json", "[", "not a JSON object"),
        ("config.json", '{"_class_name": "UNet2DModel"}', "holds UNet2DModel, not AutoencoderKL"),
        ("config.json", '{"_class_name": "AutoencoderKL"}', f"has no {WEIGHTS}"),
        ("taef2.safetensors", "cut short", "damaged or incomplete"),
        ("taef2_encoder.pth", "cut short", "both taef2_encoder.pth and taef2_decoder.pth"),
        ("taef2_decoder.pth", "", "both taef2_encoder.pth and taef2_decoder.pth"),
        ("autoencoder.safetensors", "cut short", "not a flowmatch autoencoder"),
    ],
)
def test_a_folder_without_a_sound_autoencoder_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        opened(tmp_path)


def test_a_mistyped_name_and_a_flow_model_are_refused():
    with pytest.raises(UserError, match=r'no autoencoder at bundeld\. Give "bundled"'):
        opened("bundeld")
    with pytest.raises(UserError, match="not a flowmatch autoencoder"):
        opened(files("flowmatch") / "bundled" / "digits.safetensors")


def test_diffusers_weights_that_do_not_fit_are_refused_rather_than_left_random(tmp_path):
    weights = write_kl(tmp_path).state_dict()
    del weights["decoder.conv_out.bias"]
    safetensors.torch.save_file(weights, tmp_path / WEIGHTS)
    with pytest.raises(UserError, match=r"lacks some weights, such as decoder\.conv_out\.bias"):
        opened(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"latent_channels": 7}))
    with pytest.raises(UserError, match=r"does not fit config\.json"):
        opened(tmp_path)


def test_an_autoencoder_of_grey_pictures_is_refused(tmp_path):
    write_kl(tmp_path, in_channels=1, out_channels=1)
    with pytest.raises(UserError, match="not for colour pictures"):
        opened(tmp_path)


@pytest.mark.slow
def test_stable_diffusions_autoencoder_comes_from_the_hub_and_keeps_a_photo():
    pytest.importorskip("diffusers")
    autoencoder, pixels = opened("stabilityai/sd-vae-ft-mse"), photos(128)[:1]
    latents = autoencoder.encode(pixels)
    assert latents.shape == (1, 4, 16, 16)
    assert 0.5 < latents.std() < 1.5
    assert psnr(autoencoder.decode(latents), pixels) > 25


def write_narrow_resnet(folder):
    """Random layers under the names of timm's ResNet-18."""
    layers = {"conv1": ("bn1", 3, 7)}
    for stage in (1, 2, 3):
        for block, number in ((0, 1), (0, 2), (1, 1), (1, 2)):
            layers[f"layer{stage}.{block}.conv{number}"] = (f"layer{stage}.{block}.bn{number}", 4, 3)
    layers |= {f"layer{stage}.0.downsample.0": (f"layer{stage}.0.downsample.1", 4, 1) for stage in (2, 3)}
    weights = {}
    for name, (norm, inputs, kernel) in layers.items():
        weights[f"{name}.weight"] = noise(4, inputs, kernel, kernel) / kernel
        weights |= {
            f"{norm}.{part}": torch.ones(4) for part in ("weight", "bias", "running_mean", "running_var")
        }
    folder.mkdir()
    safetensors.torch.save_file(weights, folder / "model.safetensors")


@pytest.fixture
def teach(tmp_path, monkeypatch):
    """Runs the script with tiny networks, on a clock by which each step takes a second."""
    write_tiny(tmp_path / "teacher")
    write_narrow_resnet(tmp_path / "resnet")
    monkeypatch.setattr(make_autoencoder, "TILE", 32)

    def teach(out, minutes, stop_after=None, teacher=tmp_path / "teacher"):
        clock = iter(range(1000 if stop_after is None else stop_after + 1))
        monkeypatch.setattr(make_autoencoder, "monotonic", clock.__next__)
        monkeypatch.setattr(make_autoencoder, "SECONDS_BETWEEN_SAVES", 3)
        options = {"teacher": teacher, "out": out, "minutes": minutes, "resnet": tmp_path / "resnet"}
        make_autoencoder.main([str(PHOTOS), *(f"--{name}={value}" for name, value in options.items())])
        return opened(out)

    return teach


def test_the_script_teaches_a_student_and_resumes_exactly(teach, tmp_path):
    whole = teach(tmp_path / "whole", 0.1)
    with pytest.raises(StopIteration):
        teach(tmp_path / "broken", 0.1, stop_after=4)
    assert (
        read_header(tmp_path / "broken" / "checkpoint.safetensors", "student checkpoint", 1)[0]["step"] == 3
    )
    assert teach(tmp_path / "broken", 0.1).digest == whole.digest

    teacher, longer, pixels = opened(tmp_path / "teacher"), teach(tmp_path / "broken", 0.4), photos(32)
    latents = teacher.encode(pixels)
    assert F.mse_loss(longer.encode(pixels), latents) < F.mse_loss(whole.encode(pixels), latents) / 2
    wanted = teacher.decode(latents)
    assert F.l1_loss(longer.decode(latents), wanted) < F.l1_loss(whole.decode(latents), wanted)


def test_the_script_refuses_to_resume_with_another_teacher(teach, tmp_path, capsys):
    write_kl(tmp_path / "other")
    teach(tmp_path / "student", 0.01, teacher=tmp_path / "other")
    with pytest.raises(SystemExit):
        teach(tmp_path / "student", 0.1)
    assert "another teacher" in capsys.readouterr().err
