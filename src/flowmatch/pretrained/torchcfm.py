"""The checkpoints of torchcfm's CIFAR-10 example, into our own U-Net."""

import re
from pathlib import Path

import torch

from flowmatch.core.errors import UserError
from flowmatch.flow import Flow
from flowmatch.models import Model
from flowmatch.nets import unet
from flowmatch.pretrained.adapter import LoadSettings
from flowmatch.pretrained.checkpoints import read_checkpoint

MARKS: tuple[str, ...] = ()

_SHAPE = (3, 32, 32)
_ORDER = (
    *("time_embed", "input_blocks", "middle_block", "output_blocks", "out"),
    *("in_layers", "emb_layers", "out_layers", "skip_connection", "norm", "qkv", "proj_out", "op", "conv"),
    *("weight", "bias"),
)
"""The words of their tensors' names, such that sorting by them gives the order of our parameters."""


def fetch(repository: str, options: LoadSettings) -> None:
    """They are published as files on GitHub, and not on the Hub."""


def read(path: Path, options: LoadSettings) -> Model | None:
    """The averaged weights. The file has no settings, so the width is read from the first layer."""
    theirs = {
        name.removeprefix("module."): value for name, value in read_checkpoint(path, "ema_model").items()
    }
    if (stem := theirs.get("input_blocks.0.0.weight")) is None:
        return None
    width = len(stem)
    changes = {"widths": (width, *[2 * width] * 3), "embedding": 4 * width, "group_width": 1}
    architecture = unet.TORCHCFM if width == unet.TORCHCFM.width else unet.TORCHCFM.updated(changes)
    with torch.device("meta"):
        network = architecture.build(_SHAPE, 0)

    names = sorted(theirs, key=_position)
    shapes = [weight.squeeze().shape for weight in network.parameters()]
    known = all(re.fullmatch(rf"(({'|'.join(_ORDER)}|\d+)\.?)+", name) for name in names)
    if not known or [theirs[name].squeeze().shape for name in names] != shapes:
        raise UserError(f"{path} holds another network than that of torchcfm's CIFAR-10 example.")
    network.to_empty(device="cpu")
    with torch.no_grad():
        for weight, name in zip(network.parameters(), names, strict=True):
            weight.copy_(theirs[name].view(weight.shape))
    flow = Flow(network, "velocity").eval()
    return Model(flow, _SHAPE, pixels=True).updated(architecture=architecture)


def _position(name: str) -> list[int]:
    words = name.split(".")
    return [int(word) if word.isdecimal() else _ORDER.index(word) if word in _ORDER else -1 for word in words]
