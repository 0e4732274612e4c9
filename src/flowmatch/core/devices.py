"""Where the network runs, in which precision, and on how much at once."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, cast, get_args

import torch

from flowmatch.core.errors import UserError, unknown

Precision = Literal["float32", "bfloat16"]


def pick_device(name: str | None = None) -> torch.device:
    """The device called `name`, or else the first of CUDA, MPS and the CPU that is present."""
    present = [
        f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    ]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = name or present[0].partition(":")[0]
    if name == "cuda" and torch.cuda.is_available():  # Each process of a team has its own.
        name = f"cuda:{torch.cuda.current_device()}"
    if name not in present:
        raise UserError(f"The device {name!r} is not available here. Choose from: {', '.join(present)}.")
    return torch.device(name)


def pick_precision(name: str | None, device: torch.device) -> Precision:
    """The precision called `name`, or else bfloat16 where it is native; emulated, it is far slower."""
    if name is None:
        return "bfloat16" if has_native_bfloat16(device) else "float32"
    if name not in get_args(Precision):
        raise unknown("precision", name, get_args(Precision))
    return cast(Precision, name)


def inference_precision(asked: Precision | None, parameters: float, device: torch.device) -> Precision:
    """Small networks are quick anyway, and in float32 their results are the same on every machine."""
    return pick_precision(asked or (None if parameters >= 10_000_000 else "float32"), device)


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def rows_per_batch(shape: Sequence[int], device: torch.device) -> int:
    """How many rows of `shape` to evaluate at once: on a CPU, few enough to stay near its caches."""
    values = 2**16 if device.type == "cpu" else 2**20
    return max(1, min(values // math.prod(shape[-2:]), 4096))


def batches(count: int, size: int) -> Iterator[range]:
    """The numbers below `count`, in consecutive runs of at most `size`."""
    return (range(start, min(start + size, count)) for start in range(0, count, size))
