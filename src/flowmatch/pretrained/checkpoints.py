"""Other people's files of tensors."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from flowmatch.core.errors import UserError

SUFFIXES = (".ckpt", ".pt", ".pth", ".safetensors")


def read_checkpoint(path: Path, part: str) -> dict[str, Tensor]:
    """The named tensors under the key `part`, or else at the top. They are mapped, and read when used."""
    if not (path.is_file() and path.suffix in SUFFIXES):
        return {}
    stored: Any
    try:
        if path.suffix == ".safetensors":
            stored = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} holds Python objects besides tensors, and unpickling them could run any code. "
            "If you trust it, load it yourself and save its tensors alone."
        ) from None
    except (RuntimeError, SafetensorError, EOFError, ValueError):
        raise UserError(f"{path} is damaged, or is not a checkpoint. Download it again.") from None
    stored = stored.get(part, stored) if isinstance(stored, Mapping) else stored
    if not isinstance(stored, Mapping):
        return {}
    return {str(name): value for name, value in stored.items() if isinstance(value, Tensor)}
