import base64
import io
import json
import os
import re
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image
from stubs import Stop, Tiny, bars, same_weights, snapshot, stop_at, weights_of, write_bars

import flowmatch as fm
from flowmatch.cli import main
from flowmatch.data import open_data
from flowmatch.training import planning
from flowmatch.training.request import Request
from flowmatch.training.setup import TrainingSetup
from flowmatch.training.trainer import Trainer


def logged(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_the_default_recipe_learns_what_each_class_looks_like(bars_run):
    rows, columns = (fm.sample(bars_run, prompt, count=32)[:, 0] for prompt in "01")
    assert (rows.mean(2).amax(1) > 0.5).float().mean() > 0.8
    assert (columns.mean(1).amax(1) > 0.5).float().mean() > 0.8
    assert (rows.mean(1).amax(1) < 0).all()


def test_a_run_folder_holds_its_log_previews_and_a_self_contained_report(bars_run):
    log = logged(bars_run)
    assert [record["step"] for record in log] == list(range(25, 301, 25))
    assert log[-1]["loss"] < log[0]["loss"]
    assert [record["step"] for record in log if "held_out_loss" in record] == [100, 200, 300]
    assert len(list((bars_run / "previews").iterdir())) == 3
    page = (bars_run / "report.html").read_text()
    assert {source[:11] for source in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:image/"}
    assert re.search(r"\d+ training images", page)
    assert re.search(r"\d+ held-out images", page)


def test_the_floor_is_saved_with_the_run(bars_run):
    assert json.loads((bars_run / "config.json").read_text())["plan"]["recipe"]["floor"] == 0.01


@pytest.mark.parametrize(
    "options",
    [{}, {"network": Tiny}, {"batch_size": 128}, {"mirror": True, "pairing": "ot", "precision": "float32"}],
)
def test_stops_and_previews_change_no_weight(options, bars_file, tmp_path):
    options = {"steps": 110, "batch_size": 7, **options}
    fm.train(bars_file, tmp_path / "straight", previews=False, **options)
    for step in (1, 37, 100):  # During warm-up, mid-epoch, and right after a preview.
        with pytest.raises(Stop):
            fm.train(bars_file, tmp_path / "stopped", observe=stop_at(step), **options)
        torch.rand(3)  # The caller's own use of the global generator must not matter.

    assert fm.train(bars_file, tmp_path / "stopped", **options).resumed_from == 100
    if options["batch_size"] == 128:
        assert fm.load(tmp_path / "stopped").card.architecture.dropout > 0
    assert same_weights(tmp_path / "straight", tmp_path / "stopped")
    assert [record["step"] for record in logged(tmp_path / "stopped")] == [25, 50, 75, 100, 110]


def test_the_seed_decides_the_weights_and_the_callers_generator_is_left_alone(bars_file, tmp_path):
    state = torch.get_rng_state()
    for seed in (0, 1):
        fm.train(bars_file, tmp_path / str(seed), steps=2, seed=seed)
    assert not same_weights(tmp_path / "0", tmp_path / "1")
    assert torch.equal(torch.get_rng_state(), state)


def test_repeated_skips_stop_the_run_and_keep_the_last_good_checkpoint(bars_file, tmp_path):
    calls = []

    def turns_bad(t):
        calls.append(t)  # Three times before the run, then once a step.
        return t * (1 if len(calls) <= 8 else torch.nan)

    with pytest.raises(fm.DivergedError, match="up to step 15"):
        fm.train(bars_file, tmp_path, steps=50, weighting=turns_bad, checkpoint_seconds=0)
    assert fm.load(tmp_path).card.training.steps == 5
    assert all(weight.isfinite().all() for weight in weights_of(tmp_path).values())


def test_a_failed_save_leaves_the_previous_checkpoint(bars_file, tmp_path, monkeypatch):
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path, steps=9, observe=stop_at(3))

    def disk_fills(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            os.ftruncate(descriptor, 100)
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", disk_fills)
        with pytest.raises(OSError, match="No space"):
            fm.train(bars_file, tmp_path, steps=9)
    assert fm.train(bars_file, tmp_path, steps=9).resumed_from == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weighting": "noise"}, "weighting was velocity and is now noise"),
        ({"parameterization": "clean"}, "parameterization was automatic and is now clean"),
        ({"seed": 1, "mirror": True}, "mirror was False and is now True; seed was 0 and is now 1"),
        ({"steps": 400}, "--from .* --steps 400"),
        ({"steps": None, "minutes": 2}, "--from .* --minutes 2"),
        ({"from_model": "digits"}, "`from_model` gives another model"),
    ],
)
def test_other_settings_are_refused_by_name(changes, message, bars_run, bars_file):
    before = snapshot(bars_run)
    with pytest.raises(fm.UserError, match=message):
        fm.train(bars_file, bars_run, **{"steps": 300, "batch_size": 16} | changes)
    assert snapshot(bars_run) == before


def test_other_data_is_refused_but_moved_data_is_not(bars_run, bars_file, tmp_path):
    before = snapshot(bars_run)
    with pytest.raises(fm.UserError, match="other data"):
        fm.train(write_bars(tmp_path / "bars.npz", seed=1), bars_run, steps=300, batch_size=16)
    moved = shutil.copy(bars_file, tmp_path / "moved.npz")
    assert fm.train(moved, bars_run, steps=300, batch_size=16).resumed_from == 300
    assert snapshot(bars_run) == before


def test_the_suggested_command_trains_on(bars_file, tmp_path):
    fm.train(bars_file, tmp_path / "a run", steps=2, mirror=True, classes=False)
    with pytest.raises(fm.UserError) as refusal:
        fm.train(bars_file, tmp_path / "a run", steps=3, mirror=True, classes=False)
    main(shlex.split(str(refusal.value).partition("run: flowmatch ")[2]))
    training = fm.load(tmp_path / "a run-more").card.training
    assert (training.steps, training.recipe["mirror"]) == (3, True)


def test_a_finished_run_is_not_retrained_when_its_checkpoint_and_report_are_gone(
    bars_run, bars_file, tmp_path
):
    copy = shutil.copytree(bars_run, tmp_path / "copy")
    (copy / "checkpoint.safetensors").unlink()
    (copy / "report.html").unlink()
    assert fm.train(bars_file, copy, steps=300, batch_size=16).resumed_from == 300
    assert (copy / "report.html").exists()


@pytest.mark.parametrize("name", ["notes.txt", "config.json", "model.safetensors"])
def test_a_folder_with_other_files_is_left_untouched(name, bars_file, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(fm.UserError, match=f"other files, such as {name}"):
        fm.train(bars_file, tmp_path, steps=1)
    assert snapshot(tmp_path) == {tmp_path / name: b"{}"}


def test_a_run_in_use_is_left_untouched(bars_file, tmp_path):
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path, steps=4, observe=stop_at(2))
    with FileLock(tmp_path / ".lock"):
        before = snapshot(tmp_path)
        with pytest.raises(fm.UserError, match="in use"):
            fm.train(bars_file, tmp_path, steps=4)
        assert snapshot(tmp_path) == before


@pytest.mark.parametrize("size", [(28, 28), (30, 30), (24, 40), (17, 65), (1, 2)])
@pytest.mark.parametrize("channels", [1, 3])
def test_any_size_and_channel_count_trains_samples_and_evaluates(size, channels, tmp_path):
    data = write_bars(tmp_path / "data.npz", count=24, size=(32, 32), channels=channels)
    fm.train(data, tmp_path / "run", steps=3, batch_size=4, size=size)
    written = fm.sample(tmp_path / "run", count=1, steps=2, out=tmp_path / "out")
    assert fm.read_image(written.images / "000000.png").shape == (channels, *size)
    psnr = fm.evaluate(tmp_path / "run", data, split="train", count=4)["psnr"]["train"]
    assert psnr["0.95"] > psnr["0.1"] + 10
    assert weights_of(tmp_path / "run")["head.weight"].abs().sum() > 0  # It starts at zero.


def test_five_images_train_at_batch_64_and_the_report_says_they_are_copied(tmp_path):
    np.save(tmp_path / "five.npy", bars(5, size=(8, 8))[0])
    notices = []
    fm.train(tmp_path / "five.npy", tmp_path / "run", steps=300, batch_size=64, observe=notices.append)
    assert "This model is copying its training set" in (tmp_path / "run" / "report.html").read_text()
    assert any("copying" in getattr(notice, "text", "") for notice in notices)


def test_a_model_that_is_not_copying_is_not_said_to_be(tmp_path):
    fm.train("mnist-5k", tmp_path, steps=40, batch_size=16)
    assert "The samples are new" in (tmp_path / "report.html").read_text()


def test_fine_tuning_keeps_the_network_and_size_and_matches_classes_by_name(bars_run, tmp_path):
    for name in ("1", "<b>$new$"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for index, image in enumerate(bars(4, size=(30, 20), channels=3, seed=len(name))[0]):
            Image.fromarray(image).save(tmp_path / "data" / name / f"{index}.png")
    fm.train(tmp_path / "data", tmp_path / "run", steps=1, learning_rate=1e-12, from_model=bars_run)

    parent, tuned = fm.load(bars_run), fm.load(tmp_path / "run")
    assert (tuned.shape, tuned.classes) == (parent.shape, ("1", "<b>$new$"))
    x = torch.randn(3, 1, 12, 12, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(tuned.field([0, 1, None])(x, 0.2), parent.field(["1", None, None])(x, 0.2))
    assert "&lt;b&gt;$new$" in (tmp_path / "run" / "report.html").read_text()


def test_a_model_grows_to_another_size_and_beats_a_fresh_start(bars_run, bars_file, tmp_path):
    options = {"steps": 20, "batch_size": 8, "size": "24x20", "previews": False, "report": False}
    fm.train(bars_file, tmp_path / "fresh", **options)
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path / "grown", from_model=bars_run, observe=stop_at(5), **options)
    fm.train(bars_file, tmp_path / "grown", from_model=bars_run, **options)
    assert fm.load(tmp_path / "grown").shape == (1, 24, 20)
    grown, fresh = (
        fm.evaluate(tmp_path / name, bars_file, at=0.3)["psnr"]["test"] for name in ("grown", "fresh")
    )
    assert grown["0.3"] > fresh["0.3"] + 1

    fm.train(bars_file, tmp_path / "mlp", steps=1, network="mlp", report=False)
    with pytest.raises(fm.UserError, match="only the network compact"):
        fm.train(bars_file, tmp_path / "refused", from_model=tmp_path / "mlp", **options)


def test_the_report_shows_every_class_above_its_own_training_images(tmp_path):
    greys = [(np.full((6, 6), 6 * label, np.uint8), f"{label:02d}") for label in range(40)]
    fm.train([(Image.fromarray(grey), name) for grey, name in greys], tmp_path, steps=2, previews=False)
    pattern = r'base64,([^"]*)" alt="Samples above training images"><figcaption>(\d+)'
    shown = re.findall(pattern, (tmp_path / "report.html").read_text())
    assert [name for _, name in shown] == [name for _, name in greys]
    for content, name in shown:
        assert np.asarray(Image.open(io.BytesIO(base64.b64decode(content))))[-1, 0] == 6 * int(name)


def test_a_fine_tune_resumes_without_its_parent(bars_run, bars_file, tmp_path):
    parent = shutil.copy(bars_run / "model.safetensors", tmp_path / "parent.safetensors")
    fm.train(bars_file, tmp_path / "whole", steps=6, from_model=parent)
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path / "run", steps=6, from_model=parent, observe=stop_at(2))
    parent.unlink()
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path / "run", steps=6, from_model=parent, observe=stop_at(4))
    assert fm.train(bars_file, tmp_path / "run", steps=6).resumed_from == 4
    assert same_weights(tmp_path / "whole", tmp_path / "run")


def test_another_function_of_the_same_name_is_refused(bars_file, tmp_path):
    fm.train(bars_file, tmp_path, steps=2, weighting=lambda t: t)
    assert fm.train(bars_file, tmp_path, steps=2, weighting=lambda t: t).resumed_from == 2
    with pytest.raises(fm.UserError, match="weighting or its times has changed"):
        fm.train(bars_file, tmp_path, steps=2, weighting=lambda t: t**2)


def test_a_run_that_cannot_take_a_step_leaves_room_for_the_corrected_one(bars_file, tmp_path):
    def wrong_shape(shape, classes):
        network = Tiny(shape, classes)
        network.register_forward_hook(lambda _, inputs, out: out[..., 1:])
        return network

    with pytest.raises(fm.UserError, match="input's shape"):
        fm.train(bars_file, tmp_path, steps=2, network=wrong_shape)
    assert fm.train(bars_file, tmp_path, steps=2, network=Tiny).resumed_from == 0


def test_samples_and_runs_inside_the_data_folder_do_not_become_data(tmp_path):
    for index, image in enumerate(bars(20, channels=3)[0]):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    fm.train(tmp_path, tmp_path / "run", steps=2)
    fm.sample(tmp_path / "run", count=2, steps=2, out=tmp_path / "out")
    assert fm.info(tmp_path)["images"] == 20


def test_data_sorted_by_class_is_not_mistaken_for_overfitting(tmp_path):
    noisy = np.random.default_rng(0).integers(0, 256, (2000, 8, 8), dtype=np.uint8)
    np.save(tmp_path / "sorted.npy", np.concatenate([noisy, noisy // 16 + 120]))
    fm.train(tmp_path / "sorted.npy", tmp_path / "run", steps=30, batch_size=16)
    assert "fitted details" not in (tmp_path / "run" / "report.html").read_text()


def test_the_plan_fills_the_minutes_at_the_measured_speed(bars_file, monkeypatch):
    # On this clock a step takes 20 ms and nothing else takes any time.
    now = [0.0]
    monkeypatch.setattr(
        planning, "time", SimpleNamespace(monotonic=lambda: now[0], perf_counter=lambda: now[0])
    )
    monkeypatch.setattr(Trainer, "advance", lambda self: now.__setitem__(0, now[0] + 0.02))
    setup = TrainingSetup(Request(minutes=2), open_data(bars_file), fm.Denoising(), torch.device("cpu"))
    plan = planning.make_plan(setup)
    assert 0.95 * 120 < now[0] + 0.02 * plan.recipe.steps < 120


def test_without_class_dropout_there_is_no_guidance(bars_file, tmp_path):
    fm.train(bars_file, tmp_path, steps=2, class_dropout=0)
    assert fm.load(tmp_path).sampler.guidance == 1
    with pytest.raises(fm.UserError, match="no unconditional branch"):
        fm.sample(tmp_path, guidance=2)


def test_tensorboard_gets_the_logged_losses(bars_file, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    fm.train(bars_file, tmp_path, steps=30, batch_size=4, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert {event.step: event.value for event in events} == pytest.approx(
        {record["step"]: record["loss"] for record in logged(tmp_path)}
    )


def test_a_plan_made_for_minutes_is_followed_on_resuming_and_an_overrun_is_reported(bars_file, tmp_path):
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path, minutes=1e-4, observe=stop_at(1))
    config = (tmp_path / "config.json").read_text()
    notices = []
    result = fm.train(bars_file, tmp_path, minutes=1e-4, observe=notices.append)
    assert (tmp_path / "config.json").read_text() == config
    assert (result.resumed_from, result.steps) == (1, json.loads(config)["plan"]["recipe"]["steps"])
    assert f"by {result.overrun_seconds} s" in notices[-1].text


def test_every_format_and_photo_trains_as_one_folder(shared, tmp_path):
    for name in ("formats", "photos"):
        shutil.copytree(shared / name, tmp_path / "data" / name, copy_function=shutil.copyfile)
    assert {"images": 48, "problems": []}.items() <= fm.info(tmp_path / "data").items()
    fm.train(tmp_path / "data", tmp_path / "run", steps=3)
    assert fm.load(tmp_path / "run").shape == (3, 32, 32)
