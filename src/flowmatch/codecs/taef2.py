"""TAEF2, Ollin Boer Bohan's tiny autoencoder for FLUX.2's latents, which diffusers cannot build.

The attributes' names and the layers' positions are those of the published weights.
"""

import pickle
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from flowmatch.core.errors import DamagedError

_HUB_FILE, _GITHUB_FILES = "taef2.safetensors", ("taef2_encoder.pth", "taef2_decoder.pth")
FILES = (_HUB_FILE, *_GITHUB_FILES)
_CHANNELS, _STRIDE, _WIDTH = 32, 8, 64


def is_in(folder: Path) -> bool:
    return any((folder / name).is_file() for name in FILES)


def load(folder: Path) -> tuple[nn.Module, nn.Module, int, int]:
    """The encoder, the decoder, and the latents' channels and stride."""
    halves = nn.ModuleDict({"encoder": _Encoder(), "decoder": _Decoder()})
    try:
        halves.load_state_dict(_weights(folder))
    except (safetensors.SafetensorError, pickle.UnpicklingError, OSError, EOFError, RuntimeError) as error:
        raise DamagedError(
            f"TAEF2's weights in {folder} are damaged or incomplete. "
            f"It needs {_HUB_FILE}, or both {' and '.join(_GITHUB_FILES)}."
        ) from error
    return halves["encoder"], halves["decoder"], _CHANNELS, _STRIDE


def _weights(folder: Path) -> dict[str, Tensor]:
    """Under the Hub's names. GitHub's differ, and count the decoder's clamp as its layer 0."""
    if (folder / _HUB_FILE).is_file():
        return safetensors.torch.load_file(folder / _HUB_FILE)
    weights = {}
    for half, name, first in zip(("encoder", "decoder"), _GITHUB_FILES, (0, 1), strict=True):
        for key, value in torch.load(folder / name, map_location="cpu", weights_only=True).items():
            position, _, rest = key.partition(".")
            weights[f"{half}.layers.{int(position) - first}.{rest}"] = value
    return weights


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(_convolution(before=3), _Block(pooled=False))
        for stride in (2, 4, 8):
            self.layers.append(_convolution(stride=2, bias=False))
            self.layers.extend(_Block(pooled=stride == _STRIDE) for _ in range(3))
        self.layers.append(_convolution(after=_CHANNELS))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers((pixels + 1) / 2)


class _Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(_convolution(before=_CHANNELS), nn.ReLU(inplace=True))
        for stride in (8, 4, 2):
            self.layers.extend(_Block(pooled=stride == _STRIDE) for _ in range(3))
            self.layers.extend([nn.Upsample(scale_factor=2), _convolution(bias=False)])
        self.layers.extend([_Block(pooled=False), _convolution(after=3)])

    def forward(self, latents: Tensor) -> Tensor:
        return 2 * self.layers(3 * torch.tanh(latents / 3)) - 1


class _Block(nn.Module):
    """Three convolutions and a shortcut. A pooled block first adds what it learns from the whole picture."""

    def __init__(self, pooled: bool) -> None:
        super().__init__()
        self.conv = nn.Sequential(_convolution())
        for _ in range(2):
            self.conv.extend([nn.ReLU(inplace=True), _convolution()])
        self.pool = _pool(4 * _WIDTH) if pooled else None

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.pool is None else self.pool(x).add_(x)
        return self.conv(x).add_(x).relu_()


def _pool(hidden: int) -> nn.Sequential:
    widen, narrow = nn.Conv2d(_WIDTH, hidden, 1, bias=False), nn.Conv2d(hidden, _WIDTH, 1, bias=False)
    return nn.Sequential(widen, nn.GroupNorm(4, hidden), nn.ReLU(inplace=True), narrow)


def _convolution(before: int = _WIDTH, after: int = _WIDTH, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, stride, padding=1, bias=bias)
