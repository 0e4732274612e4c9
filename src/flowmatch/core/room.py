"""Refusing a download or a load that cannot fit, before it starts."""

import re
import shutil
from pathlib import Path

import psutil
import torch

from flowmatch.core.errors import UserError
from flowmatch.core.files import nearest_existing

_CGROUPS = Path("/sys/fs/cgroup")


def free_memory(device: torch.device) -> float:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *_limits()])


def _limits() -> list[int]:
    """Those of this process's control group and the groups around it, as a container or Slurm sets them."""
    own = Path("/proc/self/cgroup")
    paths = re.findall(r"^0::/(.*)$", own.read_text(), re.MULTILINE) if own.exists() else []
    files = [_CGROUPS / group / "memory.max" for path in paths for group in (Path(path), *Path(path).parents)]
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdecimal()]


def require_memory(needed: float, device: torch.device, what: str, remedy: str = "") -> None:
    if needed > (free := free_memory(device)):
        raise UserError(
            f"{what} needs about {needed / 1e9:.1f} GB of memory on {device}, "
            f"and {free / 1e9:.1f} GB is free. "
            f"Close other programs, or choose another --device{remedy}."
        )


def require_download_space(needed: float, what: str) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = nearest_existing(Path(HF_HUB_CACHE))
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{what} needs about {needed / 1e9:.1f} GB of disk, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or set HF_HOME to a folder on another disk."
        )
