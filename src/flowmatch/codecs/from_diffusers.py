"""diffusers' autoencoders, alone in a folder or as the `vae` of a pipeline."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flowmatch.core.errors import DamagedError, UserError, require_extra

CLASSES = ("AutoencoderKL", "AutoencoderTiny")
_FOLDERS = ("vae/", "")
_CONFIG, _WEIGHTS = "config.json", "diffusion_pytorch_model.safetensors"
FILES = tuple(folder + name for folder in _FOLDERS for name in (_CONFIG, _WEIGHTS))


def find(folder: Path) -> Path | None:
    """The folder with the autoencoder's configuration, if there is one."""
    return next((folder / inner for inner in _FOLDERS if (folder / inner / _CONFIG).is_file()), None)


def load(folder: Path) -> tuple[nn.Module, nn.Module, int, int]:
    """The encoder, the decoder, and the latents' channels and stride."""
    try:
        name = json.loads((folder / _CONFIG).read_bytes()).get("_class_name")
    except (ValueError, AttributeError) as error:
        raise DamagedError(f"{folder / _CONFIG} is damaged: it is not a JSON object.") from error
    if name not in CLASSES:
        raise UserError(f"{folder} holds {name or 'another kind of model'}, not {' or '.join(CLASSES)}.")
    if not (folder / _WEIGHTS).is_file():
        raise UserError(f"{folder} has no {_WEIGHTS}. Weights in other formats are not read.")
    require_extra("diffusers", "pretrained", f"An {name}")
    import diffusers

    try:
        network, report = getattr(diffusers, name).from_pretrained(
            folder, use_safetensors=True, low_cpu_mem_usage=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise DamagedError(f"{folder / _WEIGHTS} is damaged, or does not fit {_CONFIG}.") from error
    if report["missing_keys"]:  # diffusers would leave them random.
        raise DamagedError(f"{folder / _WEIGHTS} lacks some weights, such as {min(report['missing_keys'])}.")
    config = network.float().config
    if (config.in_channels, config.out_channels) != (3, 3):
        raise UserError(f"The autoencoder in {folder} is not for colour pictures with 3 channels.")
    levels = config.block_out_channels if name == "AutoencoderKL" else config.encoder_block_out_channels
    return _Encoder(network), _Decoder(network), config.latent_channels, 2 ** (len(levels) - 1)


class _Half(nn.Module):
    """Latents are shifted and scaled as diffusers' pipelines do it, which brings their variance near 1."""

    shift: Tensor
    scale: Tensor

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("shift", torch.tensor(float(network.config.get("shift_factor") or 0)))
        self.register_buffer("scale", torch.tensor(float(network.config.scaling_factor)))


class _Encoder(_Half):
    def forward(self, pixels: Tensor) -> Tensor:
        (encoded,) = self.network.encode(pixels, return_dict=False)
        return ((encoded if isinstance(encoded, Tensor) else encoded.mode()) - self.shift) * self.scale


class _Decoder(_Half):
    def forward(self, latents: Tensor) -> Tensor:
        return self.network.decode(latents / self.scale + self.shift).sample
