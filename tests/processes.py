"""The command line in real processes."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

as_root = pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs root")


def start(*words, before=(), environment=None, **options):
    line = [*map(str, before or [sys.executable]), "-m", "flowmatch", *map(str, words)]
    variables = os.environ | {"OMP_NUM_THREADS": "1"} | (environment or {})
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=variables, **options
    )


def finish(process, status=0):
    output, error = process.communicate(timeout=300)
    assert process.returncode == status, error
    assert "Traceback" not in error
    return error if status else output


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


_STEPS = itertools.count()


def held_times(u):
    """Uniform times. From a cell's tenth step, each waits a second or until the test says to go on."""
    gate = Path(os.environ["GATE"])
    if len(u) == 4 and next(_STEPS) >= 10 and not (gate / "go").exists():
        (gate / f"held-{os.getpid()}").touch()
        time.sleep(1)
    return u


def write_study(path, data, steps, weightings=("velocity", "noise"), held=False):
    base = f"data = '{data}'\nsteps = {steps}\nbatch_size = 4\nnetwork = 'compact'\nrecipe = 'plain'"
    base += "\ntimes = 'processes:held_times'" * held
    path.write_text(f"[base]\n{base}\n[axes]\nweighting = {list(weightings)}\n[evaluate]\ncount = 2\n")
    return path
