"""Safetensors files with one JSON header: the form of models and checkpoints. Nothing is unpickled."""

import json
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from flowmatch.core.errors import DamagedError
from flowmatch.core.files import write_atomically
from flowmatch.core.settings import require_format

_CHECKSUM = "crc32"


def write_tensors(path: Path, kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(
        path,
        safetensors.torch.save(
            plain, {f"flowmatch.{kind}": json.dumps({**header, _CHECKSUM: _checksum(header, plain)})}
        ),
    )


def read_tensors(path: Path, kind: str, newest_format: int) -> tuple[Any, dict[str, Tensor]]:
    """The header and the tensors that `write_tensors` stored under the same `kind`."""
    header, _, checksum = _read(path, kind, newest_format)
    tensors = safetensors.torch.load_file(path)
    if checksum not in (None, _checksum(header, tensors)):
        raise DamagedError(f"{path} is damaged: it is not as it was saved. Restore a copy.")
    return header, tensors


def is_foreign(path: Path, kind: str) -> bool:
    """Whether it is a sound safetensors file that `write_tensors` did not write as this `kind`."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            return f"flowmatch.{kind}" not in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def read_header(path: Path, kind: str, newest_format: int) -> tuple[Any, int]:
    """The header, and how many numbers the tensors hold, without loading them."""
    return _read(path, kind, newest_format)[:2]


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    total = zlib.crc32(json.dumps(header).encode())
    for name in sorted(tensors):
        content = tensors[name].reshape(-1).view(torch.uint8).numpy().data
        total = zlib.crc32(content, zlib.crc32(name.encode(), total))
    return total


def _read(path: Path, kind: str, newest_format: int) -> tuple[Any, int, int | None]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})[f"flowmatch.{kind}"])
            size = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    except KeyError:
        raise DamagedError(f"{path} is a safetensors file, but not a flowmatch {kind}.") from None
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged, or is not a flowmatch {kind} ({error}).") from None
    if not isinstance(header, dict):
        raise DamagedError(f"{path} is damaged: its header is not a JSON object.")
    require_format(header, newest_format, str(path))
    return header, size, header.pop(_CHECKSUM, None)
