"""Refusing a download or a load that cannot fit, before it starts."""

import shutil
from pathlib import Path

import psutil
import torch

from flowmatch.core.errors import UserError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory(device: torch.device) -> float:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return min(psutil.virtual_memory().available, float("inf" if limit == "max" else limit))


def require_memory(needed: float, device: torch.device, what: str, remedy: str = "") -> None:
    if needed > (free := free_memory(device)):
        raise UserError(
            f"{what} needs about {needed / 1e9:.1f} GB of memory on {device}, "
            f"and {free / 1e9:.1f} GB is free. "
            f"Close other programs, or choose another --device{remedy}."
        )


def require_download_space(needed: float, what: str) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = next(
        path for path in [Path(HF_HUB_CACHE), *Path(HF_HUB_CACHE).resolve().parents] if path.exists()
    )
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{what} needs about {needed / 1e9:.1f} GB of disk, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or set HF_HOME to a folder on another disk."
        )
