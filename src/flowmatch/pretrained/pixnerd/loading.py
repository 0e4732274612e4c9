"""From PixNerd's repository to a model."""

import math
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from flowmatch.conditioning import Text
from flowmatch.core import hub
from flowmatch.core.errors import UserError, option, require_extra
from flowmatch.core.files import user_path
from flowmatch.flow import Flow
from flowmatch.models import Model
from flowmatch.models.model import load_weights
from flowmatch.nets import Custom
from flowmatch.pretrained.adapter import LoadSettings
from flowmatch.pretrained.checkpoints import read_checkpoint
from flowmatch.pretrained.pixnerd.cached import CachedPixNerd
from flowmatch.pretrained.pixnerd.network import PixNerd
from flowmatch.pretrained.pixnerd.text import encode
from flowmatch.runtime.devices import inference_precision
from flowmatch.runtime.memory import require_download_space, require_memory
from flowmatch.sampling.sampler import Sampler

REPOSITORY, REVISION = "MCG-NJU/PixNerd-XXL-P16-T2I", "9fa8836b553976b88a3b27649ed1628499e02bf9"
ENCODER, ENCODER_REVISION = "Qwen/Qwen3-1.7B", "70d244cc86ccca08cf5af4e1e306ecf908b1ad5e"
CHECKPOINT = "model.ckpt"
MARKS: tuple[str, ...] = (CHECKPOINT,)

AUTHORS_SAMPLER = Sampler(solver="ab2", steps=25, shift=3, guidance=4, guidance_interval=(1e-6, 1))
"""Their first step is unguided."""

_PREFIX = "ema_denoiser."
_TRAINED_GRID = 32
_PARAMETERS_WITH_ENCODER = 1.2e9 + 2.1e9
_DOWNLOAD_BYTES = 4.7e9  # For each of the two.
_MAX_SIDE = 4096


class _Architecture(Custom):
    is_slow = True


def fetch(repository: str, options: LoadSettings) -> Path | None:
    if repository.lower() != REPOSITORY.lower():
        return None
    from huggingface_hub import try_to_load_from_cache

    require_extra("transformers", "pretrained", "PixNerd")
    _require_memory(_PARAMETERS_WITH_ENCODER, options)
    files = [(REPOSITORY, CHECKPOINT, REVISION), (ENCODER, "config.json", ENCODER_REVISION)]
    missing = sum(
        not isinstance(try_to_load_from_cache(name, file, revision=at), str) for name, file, at in files
    )
    require_download_space(missing * _DOWNLOAD_BYTES, "PixNerd with its text encoder")
    return hub.download(REPOSITORY, kind="model", patterns=[CHECKPOINT], revision=REVISION)


def read(path: Path, options: LoadSettings) -> Model | None:
    file = path / CHECKPOINT if path.is_dir() else path
    stored = read_checkpoint(file, "state_dict")
    weights = {
        name.removeprefix(_PREFIX): value for name, value in stored.items() if name.startswith(_PREFIX)
    }
    if not weights:
        return None
    require_extra("transformers", "pretrained", "PixNerd")
    with torch.device("meta"):
        network = PixNerd(**_settings(weights, file))
    size, pixels = _resolution(network.patch, options)
    parameters = sum(map(Tensor.numel, weights.values()))
    _require_memory(parameters, options)

    precision = inference_precision(options.precision, parameters, options.device)
    dtype = getattr(torch, precision)
    # Autocast would make the same copies of the linear layers, but again at every step.
    linear = {name for name, module in network.named_modules() if isinstance(module, nn.Linear)}
    cast = {
        name: value.to(options.device, dtype if name.rpartition(".")[0] in linear else torch.float32)
        for name, value in weights.items()
    }
    load_weights(network, cast, str(file), assign=True)
    features = weights["y_pos_embedding"].shape[1], weights["y_embedder.proj.weight"].shape[1]
    encoder = partial(
        encode, folder=_encoder(file, options), shape=features, device=options.device, dtype=dtype
    )
    flow = Flow(CachedPixNerd(network.requires_grad_(False), pixels), "velocity", precision).eval()
    model = Model(flow, (network.channels, *size), pixels=True, sampler=AUTHORS_SAMPLER)
    return model.updated(architecture=_Architecture(name="PixNerd"), conditioning=Text(encoder=encoder))


def _settings(weights: dict[str, Tensor], file: Path) -> dict[str, int]:
    """The repository has no config, but the shapes say everything."""

    def blocks(suffix: str) -> int:
        return sum(name.endswith(suffix) for name in weights)

    try:
        channels, small = weights["final_layer.linear.weight"].shape
        _, length, width = weights["y_pos_embedding"].shape
        return {
            "in_channels": channels,
            "patch_size": math.isqrt(weights["s_embedder.proj.weight"].shape[1] // channels),
            "hidden_size": width,
            "num_groups": width // len(weights["blocks.0.attn.q_norm.weight"]),
            "num_encoder_blocks": blocks("qkv_x.weight"),
            "num_text_blocks": blocks("qkv.weight"),
            "num_decoder_blocks": blocks("param_generator1.0.weight"),
            "decoder_hidden_size": small,
            "txt_embed_dim": weights["y_embedder.proj.weight"].shape[1],
            "txt_max_length": length,
        }
    except (KeyError, ValueError):
        raise UserError(
            f"{file} is not PixNerd's text-to-image network. Its others are not supported."
        ) from None


def _resolution(patch: int, options: LoadSettings) -> tuple[tuple[int, int], tuple[int, int] | None]:
    """The image's size, and that of each token's patch if patches are scaled."""
    height, width = options.size or (_TRAINED_GRID * patch,) * 2
    unit = patch if options.more_tokens else _TRAINED_GRID
    if height % unit or width % unit or max(height, width) > _MAX_SIDE:
        raise UserError(
            f"PixNerd needs sides that {unit} divides, of up to {_MAX_SIDE}, not {height}x{width}."
        )
    return (height, width), None if options.more_tokens else (height // unit, width // unit)


def _encoder(checkpoint: Path, options: LoadSettings) -> Path:
    beside = checkpoint.parent / "text_encoder"
    source = options.text_encoder or (str(beside) if beside.is_dir() else ENCODER)
    if user_path(source).is_dir():
        return user_path(source)
    if not hub.looks_like_hub_id(source):
        raise UserError(
            f"There is no text encoder at {source}. Give a folder or a Hub id, such as {ENCODER}."
        )
    revision = ENCODER_REVISION if source == ENCODER else None
    return hub.download(
        source, kind="model", patterns=["*.json", "*.txt", "*.safetensors"], revision=revision
    )


def _require_memory(parameters: float, options: LoadSettings) -> None:
    dtype = getattr(torch, inference_precision(options.precision, parameters, options.device))
    remedy = f", or add {option('precision', 'bfloat16')}" if dtype == torch.float32 else ""
    require_memory(parameters * dtype.itemsize, options.device, "PixNerd", remedy)
