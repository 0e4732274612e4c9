import pytest
import torch

import flowmatch as fm
from flowmatch.nets.families import PRESETS, size_of, sized
from flowmatch.nets.unet import UNet
from flowmatch.nets.vit import _position_angles, _rotated

FAMILIES = ["compact", "unet", "vit:4", "vit:16", "mlp"]


def randomised(network):
    """Zero-initialised layers would hide all that comes before them."""
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        if not weight.any() or weight.ndim == 1:
            weight.data += (
                torch.randn(weight.shape, generator=generator) * 0.5 / max(weight[0].numel(), 25) ** 0.5
            )
    return network.eval()


def test_the_presets_have_the_published_sizes():
    assert size_of(PRESETS["unet:torchcfm"], (3, 32, 32), 0) == 35_746_307
    assert {size_of(PRESETS["unet:ho"], (3, side, side), 0) for side in (64, 128)} == {78_700_803}


def test_our_unet_with_torchcfms_weights_gives_its_output():
    from benchmarks.peers import cifar_network

    torch.manual_seed(0)
    theirs = cifar_network()
    ours = PRESETS["unet:torchcfm"].build((3, 32, 32), 0).eval()
    for mine, given in zip(ours.parameters(), randomised(theirs).parameters(), strict=True):
        mine.data.copy_(given.view(mine.shape))
    x, t = torch.randn(2, 3, 32, 32), torch.tensor([0.1, 0.93])
    with torch.no_grad():
        expected = theirs(t, x)
        assert expected.std() > 0.1
        torch.testing.assert_close(ours(x, t), expected, atol=1e-5, rtol=0)


def test_the_ho_style_matches_diffusers_port_of_it():
    from diffusers import UNet2DModel

    torch.manual_seed(0)
    theirs = UNet2DModel(
        block_out_channels=(128, 128),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
        downsample_padding=0,
        flip_sin_to_cos=False,
        freq_shift=1,
        norm_eps=1e-6,
    )
    randomised(theirs)
    layers = [theirs.time_embedding, theirs.conv_in]
    for level in [*theirs.down_blocks, theirs.mid_block, *theirs.up_blocks]:
        for index, block in enumerate(level.resnets):
            layers += [block, *list(getattr(level, "attentions", []))[index : index + 1]]
        layers += [*(getattr(level, "downsamplers", None) or []), *(getattr(level, "upsamplers", None) or [])]
    weights = []
    for layer in [*layers, theirs.conv_norm_out, theirs.conv_out]:
        if hasattr(layer, "to_q"):
            fused = [
                torch.cat(parts)
                for parts in zip(*(m.parameters() for m in (layer.to_q, layer.to_k, layer.to_v)), strict=True)
            ]
            weights += [*layer.group_norm.parameters(), *fused, *layer.to_out.parameters()]
        else:
            weights += layer.parameters()
    ours = (
        UNet(widths=(128, 128), depth=1, attention=(1,), embedding=512, style="ho").build((3, 8, 8), 0).eval()
    )
    for mine, given in zip(ours.parameters(), weights, strict=True):
        mine.data.copy_(given)
    x, t = torch.randn(2, 3, 8, 8), torch.tensor([0.125, 0.75])
    with torch.no_grad():
        torch.testing.assert_close(ours(x, t), theirs(x, 1000 * t).sample, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    ("shape", "classes", "parameters"),
    [((1, 28, 28), 10, 123_000), ((3, 32, 32), 0, 2_000_000), ((3, 64, 48), 5, 35_000_000)],
)
def test_any_network_can_be_sized_to_within_5_percent(name, shape, classes, parameters):
    with torch.device("meta"):
        network = sized(name, shape, classes, parameters).build(shape, classes)
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(parameters, rel=0.05)


def test_a_size_out_of_reach_is_refused_with_the_nearest():
    with pytest.raises(fm.UserError, match="35,746,307"):
        sized("unet:torchcfm", (3, 32, 32), 0, 1_000_000)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_output_sees_time_class_and_far_pixels_but_no_other_row(name):
    torch.manual_seed(0)
    network = randomised(sized(name, (1, 28, 20), 3, 100_000).build((1, 28, 20), 3))
    x, t, label = (
        torch.randn(2, 1, 28, 20, requires_grad=True),
        torch.tensor([0.3, 0.3]),
        torch.tensor([0, 3]),
    )
    output = network(x, t, label)
    (gradient,) = torch.autograd.grad(output[0, 0, 0, 0], x)
    assert gradient[0, 0, -1, -1] != 0
    assert not gradient[1].any()
    assert not torch.allclose(network(x, t + 0.2, label), output, atol=1e-5)
    unlabelled = network(x, t, None)
    assert not torch.allclose(unlabelled[0], output[0], atol=1e-5)
    torch.testing.assert_close(unlabelled[1], output[1])


def test_rotary_attention_depends_only_on_the_offset_between_tokens():
    q, k = torch.randn(2, 16, generator=torch.Generator().manual_seed(0))

    def score(*places):
        angles = _position_angles(torch.tensor(places), 16)
        turn = torch.cat([angles.cos()] * 2, 1), torch.cat([-angles.sin(), angles.sin()], 1)
        a, b = _rotated(torch.stack([q, k]), turn)
        return float(a @ b)

    assert score((0, 0), (1, 2)) == pytest.approx(score((3, 1), (4, 3)), abs=1e-5)
    assert score((0, 0), (1, 2)) != pytest.approx(score((0, 0), (2, 1)), abs=1e-2)


@pytest.mark.parametrize("classes", [True, False])
@pytest.mark.parametrize(
    ("name", "default"),
    [("unet", "velocity"), ("vit:4", "velocity"), ("vit:8", "clean"), ("vit:16", "clean"), ("mlp", "clean")],
)
def test_each_network_trains_and_coarse_ones_predict_the_clean_image(
    name, default, classes, bars_file, tmp_path
):
    options = {"network": name, "parameters": "60k", "classes": classes, "report": False}
    fm.train(bars_file, tmp_path, steps=300, batch_size=8, **options)
    model = fm.load(tmp_path)
    assert model.flow.parameterization == default
    assert fm.info(tmp_path)["parameters"] == pytest.approx(60_000, rel=0.05)
    # Untrained, either parameterization scores 6 to 7 dB here.
    assert fm.evaluate(model, bars_file, at=0.3)["psnr"]["test"]["0.3"] > 10
