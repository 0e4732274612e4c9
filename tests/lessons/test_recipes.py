import pytest
import torch
from stubs import Stop, same_weights, stop_at
from torch.testing import assert_close

import flowmatch as fm
from benchmarks.course_recipe import CourseUNet
from flowmatch.core.fields import estimate
from flowmatch.nets.families import preset, size_of
from flowmatch.runs.folder import RunFolder
from flowmatch.training.recipes import RECIPES

SHAPE = (1, 28, 28)
QUIET = {"report": False, "previews": False}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("course-denoiser", 7_891_073),
        ("course-pure-noise:64", 1_975_361),
        ("course-time", 1_996_417),
        ("course-time:128", 7_974_145),
        ("course-class", 2_019_201),
    ],
)
def test_the_networks_have_the_courses_parameter_counts(name, count):
    assert size_of(preset(name), SHAPE, 10) == count


@pytest.fixture
def twins():
    """Our class-conditioned flow, and the course's network as written, with the same weights."""
    ours, theirs = preset("course-class:8").build(SHAPE, 10).eval(), CourseUNet(8).eval()
    with torch.no_grad():
        for mine, given in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.copy_(given.add_(0.05 * torch.randn_like(given)))
    return fm.Flow(ours, "course"), theirs


def test_our_loss_is_the_courses_at_its_uniform_times(twins):
    flow, theirs = twins
    y1, x0, t, label = (
        torch.rand(4, *SHAPE),
        torch.randn(4, *SHAPE),
        torch.tensor([0, 0.3, 0.8, 0.999]),
        torch.tensor([0, 9, 10, 4]),
    )
    velocity = theirs(torch.lerp(x0, y1, t.view(-1, 1, 1, 1)), t[:, None], torch.eye(11)[label, :10])
    options = RECIPES["course-class"].options
    objective = fm.Denoising(options["weighting"], options["times"])
    loss = objective(flow, 2 * y1 - 1, label, x0=x0, t=objective.times(t))
    assert_close(loss, (velocity - (y1 - x0)).square().mean((1, 2, 3)))


def test_our_guided_euler_steps_on_a_shifted_grid_are_the_courses(twins):
    flow, theirs = twins
    y = x0 = torch.randn(1, *SHAPE)
    with torch.no_grad():
        for k in range(6):
            blank, asked = (
                theirs(y, torch.tensor([[k / 6]]), c) for c in (torch.zeros(1, 10), torch.eye(10)[[7]])
            )
            y = y + (blank + 5 * (asked - blank)) / 6
    model = fm.Model(flow, SHAPE, "0123456789")
    assert_close(
        fm.sample(model, 7, noise=x0, solver="euler", steps=6, shift=2, guidance=5),
        2 * y - 1,
        atol=1e-4,
        rtol=0,
    )


def test_the_denoiser_sees_the_digit_plus_half_the_noise_and_has_the_courses_loss():
    options = RECIPES["course-denoiser"].options
    network, y1, noise = (
        preset("course-denoiser:8").build(SHAPE, 0).eval(),
        torch.rand(3, *SHAPE),
        torch.randn(3, *SHAPE),
    )
    loss = fm.Denoising(options["weighting"], options["times"])(
        fm.Flow(network, "clean"), 2 * y1 - 1, x0=noise
    )
    assert_close(loss, (network.unet(y1 + 0.5 * noise) - y1).square().mean((1, 2, 3)))


def test_a_recipe_runs_its_own_epochs_with_the_courses_rates_and_resumes(tmp_path):
    options = {"recipe": "course-class", "network": "course-class:4", "limit": 100, **QUIET}
    assert fm.train("mnist-5k", tmp_path / "whole", **options).steps == 20
    run = RunFolder(tmp_path / "whole")
    assert [record["learning_rate"] for record in run.read_metrics()] == pytest.approx(
        [0.01 * 0.1 ** (k / 10) for k in range(10)]
    )
    assert run.stage(10).read_bytes() == run.model.read_bytes() != run.stage(9).read_bytes()
    state, _ = run.checkpoints.read()
    assert all(
        torch.equal(value, state[name.replace("current.", "average.")]) for name, value in state.items()
    )

    with pytest.raises(Stop):
        fm.train("mnist-5k", tmp_path / "stopped", **options, observe=stop_at(7))
    fm.train("mnist-5k", tmp_path / "stopped", **options)
    assert same_weights(tmp_path / "whole", tmp_path / "stopped")
    assert fm.edit(tmp_path / "whole", torch.zeros(SHAPE), "3", start=0.9).isfinite().all()


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name.startswith("course")])
def test_a_recipe_trains_on_its_own_objective(recipe, tmp_path):
    options = RECIPES[recipe].options
    fm.train(
        "mnist-5k", tmp_path, recipe=recipe, network=f"{options['network']}:4", steps=1, batch_size=4, **QUIET
    )
    assert (
        RunFolder(tmp_path).read_config().objective
        == fm.Denoising(options["weighting"], options["times"]).profile()
    )


def test_a_one_step_denoiser_serves_denoise_and_nothing_else(tmp_path):
    result = fm.train(
        "mnist-5k", tmp_path, recipe="course-denoiser", network="course-denoiser:4", steps=2, batch_size=8
    )
    assert "one-step denoiser" in result.report.read_text()
    model, image = fm.load(tmp_path), torch.zeros(SHAPE)
    (level,) = fm.denoise(model, image).levels
    assert (level.t, list(level.estimates)) == (0.5, ["blur", "one_step"])
    assert_close(level.one_step, estimate(level.noisy, 0.5, model.field()(level.noisy[None], 0.5))[0])
    for command in (
        lambda: fm.sample(model),
        lambda: fm.edit(model, image),
        lambda: fm.evaluate(model, "mnist-5k"),
        lambda: fm.hybrid(model, image=image, keep="low"),
        lambda: fm.anagram(model, [None, None]),
        lambda: fm.course("A", tmp_path / "course", model=model),
    ):
        with pytest.raises(fm.UserError, match="one-step denoiser"):
            command()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [name for name in RECIPES if name.startswith("course")])
def test_each_full_size_recipe_takes_a_few_steps(recipe, tmp_path):
    fm.train("mnist-5k", tmp_path, recipe=recipe, steps=2, **QUIET)
    assert all(0 < record["loss"] < 20 for record in RunFolder(tmp_path).read_metrics())
