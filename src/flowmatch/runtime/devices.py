"""Where the network runs, in which precision, and on how much at once."""

import math
from collections.abc import Iterator, Sequence
from typing import cast, get_args

import torch

from flowmatch.core.errors import UserError, unknown
from flowmatch.core.settings import Precision


def present_devices() -> list[str]:
    """Each of the accelerator's, and then the CPU."""
    kind = torch.accelerator.current_accelerator(check_available=True)
    return [*(f"{kind.type}:{index}" for index in range(torch.accelerator.device_count()) if kind), "cpu"]


def pick_device(name: str | None = None) -> torch.device:
    """The device called `name`, or else the accelerator if there is one."""
    present = present_devices()
    kind = present[0].partition(":")[0]
    name = name or kind
    if name == kind != "cpu":  # Each process of a group has its own.
        name = f"{kind}:{torch.accelerator.current_device_index()}"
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
