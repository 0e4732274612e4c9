import json
import shutil
from fractions import Fraction
from types import SimpleNamespace

import pytest
import torch
from repositories import write_diffusers, write_torchcfm
from torch.testing import assert_close

import flowmatch as fm
from flowmatch.core.fields import per_row
from flowmatch.sampling.solvers import SOLVERS, euler

PREDICTIONS = ["epsilon", "sample", "v_prediction"]


def ddim_beside_ours(source, steps, label=None):
    """diffusers' own sampler without its clipping, and Euler steps on our field at the same times."""
    from diffusers import DDIMScheduler, DDPMPipeline

    pipeline, model = DDPMPipeline.from_pretrained(source), fm.load(source, precision="float32")
    scheduler = DDIMScheduler.from_config(pipeline.scheduler.config, clip_sample=False)
    scheduler.set_timesteps(steps)
    y = noise = torch.randn(2, *model.shape, generator=torch.Generator().manual_seed(0))
    labels = None if label is None else torch.tensor([label] * 2)
    with torch.no_grad():
        for step in scheduler.timesteps:
            y = scheduler.step(pipeline.unet(y, step, labels).sample, step, y).prev_sample
    retained = scheduler.alphas_cumprod[scheduler.timesteps].double()
    times = (1 / (1 + (1 / retained - 1).sqrt())).tolist()
    *_, last = euler(model.field(label), noise * (times[0] ** 2 + (1 - times[0]) ** 2) ** 0.5, [*times, 1.0])
    return y, last.x


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_euler_steps_are_ddim(prediction, tmp_path):
    folder = write_diffusers(tmp_path, {"prediction_type": prediction, "beta_schedule": "squaredcos_cap_v2"})
    theirs, ours = ddim_beside_ours(folder, 5)
    assert_close(ours, theirs, atol=1e-4 * float(theirs.abs().max()), rtol=0)


def test_a_class_conditional_model_keeps_its_classes_and_has_no_guidance(tmp_path):
    theirs, ours = ddim_beside_ours(write_diffusers(tmp_path, num_class_embeds=3), 3, label=2)
    assert_close(ours, theirs, atol=1e-4 * float(theirs.abs().max()), rtol=0)
    with pytest.raises(fm.UserError, match="no unconditional branch"):
        fm.sample(tmp_path, "1", guidance=2)


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_a_diffusion_model_of_one_image_ends_on_it(prediction, tmp_path):
    from diffusers import DDPMScheduler

    model, image = (
        fm.load(write_diffusers(tmp_path, {"prediction_type": prediction})),
        torch.rand(3, 16, 16) - 0.5,
    )
    sigmas = (1 / DDPMScheduler().alphas_cumprod.double() - 1).sqrt()

    def exact(y, step, label):
        below = step.long().clamp(max=998)
        sigma = per_row(torch.lerp(sigmas[below], sigmas[below + 1], (step - below).double()), y)
        signal = (1 + sigma**2) ** -0.5
        noise = (y - signal * image) / (signal * sigma)
        outputs = {
            "epsilon": noise,
            "sample": image + 0 * y,
            "v_prediction": signal * (noise - sigma * image),
        }
        return SimpleNamespace(sample=outputs[prediction].float())

    model.flow.network.unet.forward = exact
    for solver in SOLVERS:
        assert_close(fm.sample(model, count=1, solver=solver)[0], image, atol=2e-3, rtol=0)


def test_a_diffusion_model_is_saved_and_fine_tuned_with_new_classes(diffusers_folder, bars_file, tmp_path):
    model, x = fm.load(diffusers_folder), torch.randn(2, 3, 16, 16)
    model.save(tmp_path / "copy.safetensors")
    assert torch.equal(fm.load(tmp_path / "copy.safetensors").field()(x, 0.4), model.field()(x, 0.4))
    fm.train(
        bars_file,
        tmp_path / "run",
        from_model=diffusers_folder,
        steps=2,
        batch_size=4,
        learning_rate=1e-9,
        report=False,
        previews=False,
    )
    assert_close(fm.load(tmp_path / "run").field("1")(x, 0.4), model.field()(x, 0.4), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("file", "changes", "reason"),
    [
        ("model_index.json", {"vqvae": ["diffusers", "VQModel"]}, "latent model"),
        ("unet/config.json", {"in_channels": 4, "out_channels": 4}, "works on latents"),
        ("unet/config.json", {"_class_name": "UNet2DConditionModel"}, "only UNet2DModel"),
        ("unet/config.json", {"time_embedding_type": "fourier"}, "positional"),
        ("unet/config.json", {"layers_per_block": 2}, "do not fit|cannot load"),
        ("scheduler/scheduler_config.json", {"prediction_type": "flow"}, "predicts flow"),
        ("scheduler/scheduler_config.json", {"beta_schedule": "odd"}, "cannot load"),
    ],
)
def test_an_unsupported_repository_is_refused_with_the_reason(
    file, changes, reason, diffusers_folder, tmp_path
):
    folder = shutil.copytree(diffusers_folder, tmp_path / "model")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    with pytest.raises(fm.UserError, match=reason):
        fm.load(folder)


@pytest.mark.parametrize(("width", "prefix"), [(32, ""), (128, "module.")])
def test_a_torchcfm_checkpoint_gives_its_averaged_networks_velocity(width, prefix, tmp_path):
    theirs, x = write_torchcfm(tmp_path / "cfm.pt", width, prefix), torch.randn(1, 3, 32, 32)
    assert_close(
        fm.load(tmp_path / "cfm.pt", precision="float32").field()(x, 0.3),
        theirs(torch.tensor([0.3]), x),
        atol=1e-4,
        rtol=0,
    )


def test_a_torchcfm_network_of_one_image_ends_on_it(torchcfm_file):
    model, image = fm.load(torchcfm_file), torch.rand(3, 32, 32) - 0.5
    model.flow.network.forward = lambda x, t, label: (image - x) / per_row(1 - t, x)
    assert_close(fm.sample(model, count=1)[0], image, atol=1e-4, rtol=0)


def test_checkpoints_that_are_not_plain_tensors_or_not_known_are_refused(tmp_path):
    torch.save({"ema_model": {}, "rate": Fraction(1, 3)}, tmp_path / "objects.pt")
    torch.save({"weight": torch.ones(2)}, tmp_path / "other.pt")
    torch.save({"ema_model": {"input_blocks.0.0.weight": torch.ones(32, 3, 3, 3)}}, tmp_path / "part.pt")
    (tmp_path / "cut.ckpt").write_bytes((tmp_path / "other.pt").read_bytes()[:200])
    reasons = {
        "objects.pt": "could run any code",
        "other.pt": "no model that",
        "part.pt": "another network",
        "cut.ckpt": "damaged",
    }
    for name, reason in reasons.items():
        with pytest.raises(fm.UserError, match=reason):
            fm.load(tmp_path / name)


@pytest.mark.slow
def test_the_real_cifar_model_matches_ddim():
    theirs, ours = ddim_beside_ours("google/ddpm-cifar10-32", 10)
    assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_the_real_cifar_model_denoises_as_well_as_the_papers(shared):
    scores = fm.evaluate("google/ddpm-cifar10-32", shared / "cifar10", count=100)["psnr"]["test"]
    assert list(scores.values()) == pytest.approx([14.39, 18.21, 23.54, 33.02, 37.47], abs=0.6)


def test_dpm2_is_diffusers_dpm_solver(diffusers_folder):
    from diffusers import DDPMPipeline, DPMSolverMultistepScheduler

    pipeline, model = DDPMPipeline.from_pretrained(diffusers_folder), fm.load(diffusers_folder)
    scheduler = DPMSolverMultistepScheduler.from_config(pipeline.scheduler.config)
    scheduler.set_timesteps(6)
    y = noise = torch.randn(1, *model.shape)
    with torch.no_grad():
        for step in scheduler.timesteps:
            y = scheduler.step(pipeline.unet(y, step).sample, step, y).prev_sample
    times = (1 / (1 + scheduler.sigmas.double())).tolist()
    *_, last = SOLVERS["dpm2"](model.field(), noise * (times[0] ** 2 + (1 - times[0]) ** 2) ** 0.5, times)
    assert_close(last.x, y, atol=1e-4 * float(y.abs().max()), rtol=0)


@pytest.mark.parametrize("start", [0, 0.3, 0.985])
def test_a_diffusion_model_edits_from_any_start_on_its_logit_grid(start, diffusers_folder):
    model, seen = fm.load(diffusers_folder), []
    model.flow.network.register_forward_pre_hook(lambda _, given: seen.append(float(given[1][0])))
    fm.edit(model, torch.zeros(model.shape), start=start)
    assert seen[0] == pytest.approx(max(start, model.span[0]))
    assert seen == sorted(set(seen))
    assert len(seen) == {0: 20, 0.3: 12, 0.985: 1}[start]
