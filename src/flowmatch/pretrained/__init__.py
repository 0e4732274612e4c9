"""Models that others trained, opened as ours. Only tensors are unpickled, and no remote code runs."""

from pathlib import Path

from flowmatch.core.errors import UserError
from flowmatch.models import Model
from flowmatch.pretrained import diffusion, torchcfm
from flowmatch.pretrained.adapter import Adapter, LoadSettings
from flowmatch.pretrained.pixnerd import loading as pixnerd

ADAPTERS: tuple[Adapter, ...] = (pixnerd, torchcfm, diffusion)

__all__ = ["ADAPTERS", "LoadSettings", "read_pretrained"]


def read_pretrained(path: Path, options: LoadSettings) -> Model:
    for adapter in ADAPTERS:
        if model := adapter.read(path, options):
            return model
    raise UserError(
        f"{path} is no model that flowmatch can open. It reads its own, PixNerd's, "
        "torchcfm's CIFAR-10 checkpoints, and pixel-space UNet2DModel repositories of diffusers."
    )
