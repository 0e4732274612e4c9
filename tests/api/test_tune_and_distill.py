import json
import re
from contextlib import suppress

import pytest
import torch
from processes import start, until
from safetensors.torch import load_file
from stubs import FromDenoiser, Gaussian, Stop
from torch.testing import assert_close

import flowmatch as fm
from flowmatch.sampling.fitted import Fitted, multistep
from flowmatch.sampling.grids import grid
from flowmatch.sampling.solvers import ab2, euler
from flowmatch.training.few_steps import FewStepSampler


def rms(a, b):
    return float((a - b).square().mean().sqrt())


def test_a_few_step_sampler_starts_as_ab2_with_a_last_euler_step_and_is_stored_exactly():
    gaussian, x0 = Gaussian(), torch.randn(5, 3)
    model = fm.Model(fm.Flow(FromDenoiser(gaussian.denoiser, "velocity")), (3,))
    sampler = FewStepSampler(model, fm.Sampler(steps=5, shift=2))
    *_, near = ab2(gaussian.field, x0, grid(5, shift=2)[:-1])
    (expected,) = euler(gaussian.field, near.x, [near.t, 1])
    assert_close(sampler(x0, [None] * 5), expected.x)
    for weight in sampler.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    fitted = sampler.fitted()
    *_, last = multistep(gaussian.field, x0, fitted.times, fitted.weights)
    assert_close(last.x, sampler(x0, [None] * 5))


def test_weights_that_are_not_a_triangle_are_refused():
    with pytest.raises(fm.UserError, match="row i"):
        Fitted.checked({"guidance": 1, "times": [0, 0.5], "weights": [[1], [1, 0.5]]})


def test_digits_ships_tuned_and_the_fit_applies_only_to_what_it_was_made_for():
    model = fm.load("digits")
    converged = fm.sample(model, count=20, steps=100)
    fitted, plain = (fm.sample(model, count=20, steps=8, solver=solver) for solver in (None, "ab2"))
    assert rms(fitted, converged) < rms(plain, converged) / 2
    for change in ({"guidance": 3}, {"shift": 2}, {"negative_prompt": "1"}, {"guidance_interval": (0.2, 1)}):
        assert torch.equal(
            *(fm.sample(model, count=2, steps=8, solver=each, **change) for each in (None, "ab2"))
        )


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when it is asked for, so the work done does not depend on the machine."""
    ticks = iter(range(10**9))
    monkeypatch.setattr("flowmatch.runs.distillation.monotonic", lambda: next(ticks) / 3)
    for module in ("runs.distillation", "models.generation"):
        monkeypatch.setattr(f"flowmatch.{module}.rows_per_batch", lambda shape, device: 40)


def test_tuning_lowers_the_error_on_new_noise_and_leaves_the_weights(bars_run, clock, tmp_path):
    result = fm.tune(bars_run, tmp_path / "tuned.safetensors", steps=3, minutes=0.6)
    model, tuned = fm.load(bars_run), fm.load(result.model)
    assert_close(tuned.flow.state_dict(), model.flow.state_dict(), atol=0, rtol=0)
    converged = fm.sample(model, count=40, steps=60)
    assert rms(fm.sample(tuned, count=40, steps=3), converged) < 0.9 * rms(
        fm.sample(model, count=40, steps=3), converged
    )
    assert fm.sample(tuned, count=1, steps=3, out=tmp_path / "samples").evaluations == 3
    assert fm.info(result.model)["fitted"] == ["3 steps at guidance 2"]
    with pytest.raises(fm.UserError, match="exists"):
        fm.tune(bars_run, result.model)


def test_a_student_beats_its_teacher_at_equal_steps_and_only_samples(bars_run, bars_file, clock, tmp_path):
    student = fm.load(fm.distill(bars_run, tmp_path / "student.safetensors", steps=1, minutes=0.6).model)
    converged, rows = fm.sample(bars_run, count=40), []
    student.flow.network.register_forward_pre_hook(lambda _, given: rows.append(len(given[0])))
    assert rms(fm.sample(student, count=40), converged) < 0.9 * rms(
        fm.sample(bars_run, count=40, steps=1), converged
    )
    assert rows == [40]
    assert torch.equal(fm.sample(student, count=2, guidance=2), fm.sample(student, count=2))
    image = torch.zeros(student.shape)
    for command in (
        lambda: fm.sample(student, steps=4),
        lambda: fm.sample(student, guidance=3),
        lambda: fm.edit(student, image, "0"),
        lambda: fm.denoise(student, image, "0"),
        lambda: fm.anagram(student, [0, 1]),
        lambda: fm.evaluate(student, bars_file),
        lambda: fm.tune(student, tmp_path / "again.safetensors"),
        lambda: fm.train(bars_file, tmp_path / "run", from_model=tmp_path / "student.safetensors", steps=1),
    ):
        with pytest.raises(fm.UserError, match="is a student"):
            command()


@pytest.mark.parametrize("command", [fm.tune, fm.distill])
@pytest.mark.parametrize("stopped_in", ["Sampling", "Fitting"])
def test_a_stopped_fit_goes_on_from_where_it_was(command, stopped_in, bars_run, clock, tmp_path):
    def stop(event):
        if getattr(event, "task", "").startswith(stopped_in) and event.done >= 2:
            raise Stop

    options, events = {"out": tmp_path / "few.safetensors", "steps": 2, "minutes": 0.2}, []
    with pytest.raises(Stop):
        command(bars_run, **options, observe=stop)
    (kept,) = [path.stat().st_size for path in tmp_path.rglob("samples.f16")]
    result = command(bars_run, **options, observe=events.append)
    first = next(event for event in events if isinstance(event, fm.Progress))
    assert first.task.startswith(stopped_in)
    assert first.done >= 2 + (stopped_in == "Fitting")
    assert (result.samples * 2 * 144 == kept) == (stopped_in == "Fitting")
    assert result.error < 0.5
    assert list(tmp_path.iterdir()) == [result.model]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["tune", "distill"])
def test_a_killed_fit_resumes(command, bars_run, tmp_path):
    line = [
        command,
        bars_run,
        "--out",
        tmp_path / "few.safetensors",
        "--steps",
        2,
        "--minutes",
        0.5,
        "--json",
    ]
    process = start(*line)

    def updates_saved():
        with suppress(OSError, StopIteration):
            return int(load_file(next(tmp_path.rglob("checkpoint.safetensors"))).get("counters", [0])[0])

    saved = until(updates_saved)
    process.kill()
    process.communicate()
    output, error = start(*line).communicate(timeout=300)
    assert re.search(r"Resuming after [12]\d of 30 seconds", error), error
    result = json.loads(output)
    assert result["updates"] > saved
    assert result["error"] < result["error_before"]
