"""Free memory and disk space: refusing what cannot fit, and keeping what the next step needs."""

import ctypes
import platform
import re
import shutil
from functools import cache
from pathlib import Path

import psutil
import torch

from flowmatch.core.errors import UserError, option
from flowmatch.core.files import nearest_existing

_CGROUPS = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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
            f"Close other programs, or choose another {option('device')}{remedy}."
        )


def require_download_space(needed: float, what: str) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = nearest_existing(Path(HF_HUB_CACHE))
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{what} needs about {needed / 1e9:.1f} GB of disk, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or set HF_HOME to a folder on another disk."
        )


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning freed tensors to the system, only to fault them back in at the next step.

    This is for the whole process, which may then hold up to 1 GiB that it has freed.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # The most that it accepts.
