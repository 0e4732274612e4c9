"""Real processes, stopped by real signals."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import processes
import pytest
from stubs import same_weights

import flowmatch as fm


def start(data, out, steps, *options):
    command = ["train", data, "--out", out, "--steps", steps, "--batch-size", 4, "--json", *options]
    arguments = [sys.executable, "-m", "flowmatch", *map(str, command)]
    # A shell starts background jobs with Ctrl-C ignored, which a child inherits unless there is a handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, before)


def wait_for(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.002)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_saves_a_checkpoint(number, bars_file, tmp_path):
    process = start(bars_file, tmp_path, 5000, "--checkpoint-seconds", 1000)
    log = tmp_path / "metrics.jsonl"
    wait_for(lambda: log.exists() and log.stat().st_size, process)
    process.send_signal(number)
    _, error = process.communicate(timeout=120)
    assert process.returncode == 128 + number
    assert "Traceback" not in error
    assert error.endswith("Stopped. Repeat the command to resume it.\n")
    assert fm.load(tmp_path).card.training.steps >= 25


@pytest.mark.parametrize("kills", [3, pytest.param(25, marks=pytest.mark.slow)])
def test_a_run_killed_at_any_moment_resumes_bit_for_bit(kills, bars_file, tmp_path):
    steps, killed = 60 * kills, tmp_path / "killed"
    fm.train(bars_file, tmp_path / "whole", steps=steps, batch_size=4)
    moments = random.Random(0)
    # Saving at every step puts many of the kills inside a save.
    for kill in range(kills):
        process = start(bars_file, killed, steps, "--checkpoint-seconds", 0)
        if kill == 0:
            wait_for(killed.exists, process)
        else:
            process.stderr.readline()
            time.sleep(moments.uniform(0.1, 0.6))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL

    out, error = start(bars_file, killed, steps).communicate()
    assert 0 < json.loads(out)["resumed_from"] < steps, error
    assert same_weights(tmp_path / "whole", killed)
    logged = [json.loads(line)["step"] for line in (killed / "metrics.jsonl").read_text().splitlines()]
    assert logged == sorted({*range(25, steps, 25), steps})


@pytest.mark.parametrize("library", ["pydantic", "libtorch", "numpy"])
def test_ctrl_c_while_a_library_loads_gives_one_line_that_suits_the_command(library, tmp_path):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = processes.start("sample", "digits", "--count", 10_000, "--out", tmp_path / "out")
    signal.signal(signal.SIGINT, before)
    wait_for(lambda: library in Path(f"/proc/{process.pid}/maps").read_text(), process)
    process.send_signal(signal.SIGINT)
    assert processes.finish(process, 130) == "Stopped before the end.\n"
