"""Each fault ends in a resumed run or one clear message, with nothing lost."""

import errno
import random
import resource
import shutil
import socket
import subprocess
import time

import pytest
from PIL import Image
from processes import as_root, finish, start, until, write_study
from stubs import Stop, bars, same_weights, snapshot, stop_at, write_bars

import flowmatch as fm
from flowmatch.data import open_data
from flowmatch.runs.folder import RunFolder

RUN = {"steps": 30, "batch_size": 4, "report": False, "previews": False}
OPTIONS = ["--steps", 30, "--batch-size", 4, "--no-report", "--no-previews"]


@pytest.fixture(scope="module")
def whole(bars_file, tmp_path_factory):
    return fm.train(bars_file, tmp_path_factory.mktemp("whole"), **RUN).model.parent


@pytest.fixture
def stopped(bars_file, tmp_path):
    """A run with checkpoints at steps 10 and 20."""
    for step in (10, 20):
        with pytest.raises(Stop):
            fm.train(bars_file, tmp_path / "run", **RUN, observe=stop_at(step))
    return RunFolder(tmp_path / "run")


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "one bit": lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(damage, stopped, whole, bars_file):
    for path in (stopped.checkpoints.newest, stopped.model):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    stopped.metrics.write_bytes(b"\0\0\n")
    assert fm.train(bars_file, stopped.path, **RUN).resumed_from == 10
    assert same_weights(stopped.path, whole)


@pytest.mark.parametrize("lose", [lambda path: path.write_bytes(b"x"), lambda path: path.unlink()])
def test_without_any_whole_checkpoint_the_model_is_left_as_it_is(lose, stopped, bars_file):
    lose(stopped.checkpoints.newest)
    lose(stopped.checkpoints.previous)
    before = snapshot(stopped.path)
    with pytest.raises(fm.UserError, match="`from_model`"):
        fm.train(bars_file, stopped.path, **RUN)
    assert snapshot(stopped.path) == before


@pytest.mark.parametrize("writes", [1, 2])
def test_a_write_that_fails_keeps_a_checkpoint(writes, stopped, whole, bars_file, monkeypatch):
    allowed = iter(range(writes))

    def full(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        with pytest.raises(OSError, match="safetensors"):
            fm.train(bars_file, stopped.path, **RUN)
    assert fm.train(bars_file, stopped.path, **RUN).resumed_from == {1: 20, 2: 30}[writes]
    assert same_weights(stopped.path, whole)


def test_data_that_changes_during_a_run_does_not_reach_it(whole, tmp_path):
    data = write_bars(tmp_path / "bars.npz")

    def change(event):
        if getattr(event, "task", None) == "Training" and event.done == 5:
            open_data(write_bars(data, seed=1))

    fm.train(data, tmp_path / "run", **RUN, observe=change)
    assert same_weights(tmp_path / "run", whole)
    with pytest.raises(fm.UserError, match="other data"):
        fm.train(data, tmp_path / "run", **RUN)


def test_data_that_changes_during_a_study_stops_it(tmp_path):
    data = write_bars(tmp_path / "bars.npz")

    def change(event):
        if "Estimated time" in getattr(event, "text", ""):
            write_bars(data, seed=1)

    with pytest.raises(fm.UserError, match="changed during the study"):
        fm.study(write_study(tmp_path / "study.toml", data, 2), tmp_path / "out", workers=1, observe=change)
    assert not list(tmp_path.rglob("model.safetensors"))


def test_a_second_command_on_a_run_is_refused_and_the_first_goes_on(whole, bars_file, tmp_path):
    def intrude(event):
        if getattr(event, "task", None) == "Training" and event.done == 5:
            with pytest.raises(fm.UserError, match="in use by another command"):
                fm.train(bars_file, tmp_path, **RUN)

    fm.train(bars_file, tmp_path, **RUN, observe=intrude)
    assert same_weights(tmp_path, whole)


@pytest.mark.slow
@as_root
def test_a_disk_that_fills_and_then_turns_read_only(bars_file, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    line = "train", bars_file, "--out", disk / "run", *OPTIONS, "--checkpoint-seconds", 0
    finish(start("train", bars_file, "--out", tmp_path / "whole", *OPTIONS))
    size = int(1.8 * RunFolder(tmp_path / "whole").checkpoints.newest.stat().st_size)

    def mount(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)

    mount(f"size={size}")
    try:
        assert "No space left on device. Make room" in finish(start(*line), 1)
        mount("remount,ro")
        assert "Read-only file system" in finish(start(*line), 2)
        mount(f"remount,rw,size={4 * size}")
        assert "resumed from: 1\n" in finish(start(*line))
        assert same_weights(disk / "run", tmp_path / "whole")
    finally:
        subprocess.run(["umount", disk], check=True)


@pytest.mark.slow
def test_running_out_of_memory_is_one_message_and_smaller_passes_get_past_it(bars_file, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)

    line = (
        "train",
        bars_file,
        "--out",
        tmp_path,
        "--size",
        64,
        "--steps",
        1,
        "--batch-size",
        600,
        "--no-report",
        "--no-previews",
    )
    assert "Out of memory" in finish(start(*line, "--micro-batch", 600, preexec_fn=limit), 1)
    assert "passes: 30" in finish(start(*line, "--micro-batch", 20, preexec_fn=limit))


@pytest.mark.slow
@pytest.mark.parametrize("line", [("train", "mnist"), ("sample", "someone/model")])
def test_no_network_is_one_message(line, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        assert "Could not download" in finish(
            start(*line, "--out", tmp_path / "out", environment=environment), 2
        )
    assert not (tmp_path / "out").exists()


def killed(process, seconds):
    time.sleep(seconds)
    assert process.poll() is None, process.communicate()
    process.kill()
    process.communicate()


@pytest.mark.slow
def test_a_study_killed_ten_times_gives_the_same_numbers(bars_file, tmp_path):
    """Each kill comes a random time after the study has begun one more of its cells."""
    weightings, moments = [f"power:{power / 10}" for power in range(22)], random.Random(0)
    study, out = write_study(tmp_path / "study.toml", bars_file, 10, weightings), tmp_path / "killed"
    finish(start("study", study, "--out", tmp_path / "whole"))
    for _ in range(10):
        begun = len(list(out.glob("cells/*")))
        process = start("study", study, "--out", out)
        until(lambda begun=begun: len(list(out.glob("cells/*"))) > begun)
        killed(process, moments.uniform(0, 0.25))
    finish(start("study", study, "--out", out))
    assert (tmp_path / "killed" / "results.csv").read_text() == (
        tmp_path / "whole" / "results.csv"
    ).read_text()


@pytest.mark.slow
def test_a_cache_killed_fifteen_times_while_it_is_built_ends_whole(tmp_path, monkeypatch):
    photos, moments = tmp_path / "photos", random.Random(0)
    photos.mkdir()
    for number, image in enumerate(bars(count=3000)[0]):
        Image.fromarray(image[..., 0]).save(photos / f"{number}.png")
    expected = open_data(photos, size=200).fingerprint
    monkeypatch.setenv("FLOWMATCH_CACHE", str(cache := tmp_path / "cache"))
    for _ in range(15):
        began = time.time()
        process = start("train", photos, "--out", tmp_path / "run", "--size", 200, "--minutes", 5)
        until(lambda began=began: any(path.stat().st_mtime > began for path in cache.glob("*/*/")))
        killed(process, moments.uniform(0, 0.3))
        assert not list(cache.glob("*/*/*/1x200x200-crop"))
        assert open_data(photos, size=200).fingerprint == expected
        shutil.rmtree(next(cache.glob("*/*/*/1x200x200-crop")))
