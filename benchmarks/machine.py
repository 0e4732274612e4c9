"""What every row needs: the machine, its ceiling, the data, and a timed command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import torch

from flowmatch.runtime.devices import pick_device

STORE = Path("runs/bench")
"""Results that are slow to make and do not depend on our code, such as a peer's."""

_LOCAL_NAMES = {
    "mnist": "MNIST",
    "cifar10": "cifar10",
    "flowers": "flowers64.zip",
    "flowers256": "flowers256.zip",
}


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    result: Any


def describe() -> str:
    device = pick_device()
    name = torch.cuda.get_device_name() if device.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def source(name: str) -> str:
    """A copy in the folder DATA, if there is one, or else the name, which downloads it."""
    local = Path(os.environ.get("DATA", "../shared/data")) / _LOCAL_NAMES[name]
    return str(local) if local.exists() else name


def ceiling(precision: str) -> float:
    """The FLOP/s of a large matrix product. As a 1x1 convolution it may meet a faster library."""
    device = pick_device()
    side = 2048 if device.type == "cpu" else 8192
    a, durations = torch.randn(side, side, device=device).to(getattr(torch, precision)), []
    for product in [
        lambda: a @ a,
        lambda: torch.conv2d(a.view(1, -1, 32, side).movedim(3, 1), a[..., None, None]),
    ] * 8:
        started = time.perf_counter()
        product()[0, 0].sum().item()
        durations.append(time.perf_counter() - started)
    return 2 * side**3 / min(durations)


def command(*words: object, cache: Path | None = None, code: Path | None = None) -> Finished:
    """Run flowmatch, or the copy in `code`, in a new process. With a new `cache`, decoding counts."""
    return _run(["-m", "flowmatch", *map(str, words), "--json"], cache, code)


def python(statement: str, cache: Path | None = None) -> Finished:
    """Its result is the seconds that `statement` took, in a new process that has imported torch."""
    lines = ["import time, torch, flowmatch as fm", "began = time.perf_counter()", statement]
    return _run(["-c", "\n".join([*lines, "print(time.perf_counter() - began)"])], cache)


def _run(arguments: list[str], cache: Path | None, code: Path | None = None) -> Finished:
    folders = {"FLOWMATCH_CACHE": cache, "PYTHONPATH": code}
    environment = os.environ | {name: str(folder) for name, folder in folders.items() if folder}
    with TemporaryFile() as output, TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], env=environment, stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        (errors if status else output).seek(0)
        if status:
            raise RuntimeError(errors.read().decode())
        return Finished(seconds, usage.ru_maxrss * 1024, json.load(output))
