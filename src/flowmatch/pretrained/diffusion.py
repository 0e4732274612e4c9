"""Pixel-space diffusion models in the layout of diffusers."""

import json
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from flowmatch.core import hub
from flowmatch.core.errors import UserError, require_extra
from flowmatch.flow import Flow
from flowmatch.models import Model
from flowmatch.nets.diffusion import Diffusion, DiffusionNetwork
from flowmatch.pretrained.adapter import LoadSettings
from flowmatch.runtime.memory import require_memory

_PARAMETERIZATIONS = {"epsilon": "noise", "sample": "clean", "v_prediction": "angular"}
_WEIGHTS = "diffusion_pytorch_model"

MARKS: tuple[str, ...] = ("model_index.json", "unet", f"{_WEIGHTS}.*")


def fetch(repository: str, options: LoadSettings) -> Path | None:
    """The settings come first, so that a repository which cannot be used costs no large download."""
    configs = hub.download(repository, kind="model", patterns=["model_index.json", "*config.json"])
    if (found := _configs(configs, repository)) is None:
        return None
    prefix = (found[0].relative_to(configs) / _WEIGHTS).as_posix()
    folder = hub.download(repository, kind="model", patterns=[f"{prefix}.safetensors"])
    if not (folder / f"{prefix}.safetensors").exists():
        hub.download(repository, kind="model", patterns=[f"{prefix}.bin"])
    return folder


def read(path: Path, options: LoadSettings) -> Model | None:
    if (found := _configs(path, str(path))) is None:
        return None
    from diffusers import DDPMScheduler, UNet2DModel

    folder, scheduler = found
    sizes = [file.stat().st_size for file in folder.glob(f"{_WEIGHTS}.*")]
    require_memory(max(sizes, default=0), options.device, str(path))
    try:
        unet, report = UNet2DModel.from_pretrained(folder, output_loading_info=True, low_cpu_mem_usage=False)
        retained = DDPMScheduler.from_config(scheduler).alphas_cumprod.double().flip(0)
    except (OSError, RuntimeError, ValueError, TypeError, NotImplementedError) as error:
        raise UserError(f"diffusers cannot load {path}: {str(error).partition(chr(10))[0]}") from None
    if wrong := report["missing_keys"] or report["unexpected_keys"]:
        raise UserError(
            f"The weights of {path} do not fit its network: {sorted(wrong)[0]} is missing or extra."
        )

    classes = unet.config.num_class_embeds or 0
    if classes:  # A row for "no class", which fine-tuning would need.
        rows = functional.pad(unet.class_embedding.weight, (0, 0, 0, 1))
        unet.class_embedding = torch.nn.Embedding.from_pretrained(rows, freeze=False)
        unet.register_to_config(num_class_embeds=classes + 1)
    times = retained.sqrt() / (retained.sqrt() + (1 - retained).sqrt())
    known = {name: value for name, value in unet.config.items() if name in unet._get_init_keys(type(unet))}
    architecture = Diffusion.checked({"unet": known, "times": times.tolist()}, str(path))
    size = unet.config.sample_size
    parameterization = _PARAMETERIZATIONS[scheduler.get("prediction_type", "epsilon")]
    model = Model(
        Flow(DiffusionNetwork(unet, architecture.times), parameterization).eval(),
        (unet.config.in_channels, *([size, size] if isinstance(size, int) else size)),
        [str(index) for index in range(classes)],
        unconditional=False,
        pixels=True,
    )
    return model.updated(architecture=architecture, sampler=architecture.sampler)


def _configs(root: Path, name: str) -> tuple[Path, dict[str, Any]] | None:
    """The U-Net's folder and the scheduler's settings; None if `root` is not diffusers'."""
    folder = root / "unet" if (root / "unet").is_dir() else root
    index, unet = _json(root / "model_index.json"), _json(folder / "config.json")
    if "_class_name" not in index | unet:
        return None
    scheduler = _json(root / "scheduler" / "scheduler_config.json") or _json(root / "scheduler_config.json")
    if reason := _unsupported(index, unet, scheduler):
        raise UserError(f"flowmatch cannot use {name}: {reason}. Try one such as google/ddpm-cifar10-32.")
    require_extra("diffusers", "pretrained", "A diffusers model")
    return folder, scheduler


def _unsupported(index: dict[str, Any], unet: dict[str, Any], scheduler: dict[str, Any]) -> str | None:
    channels = unet.get("in_channels", 3)
    if index.keys() & {"vae", "vqvae", "movq"}:
        return "it is a latent model, and only pixel-space ones of diffusers can be opened"
    if unet.get("_class_name") != "UNet2DModel":
        return (
            f"its network is {unet.get('_class_name', 'of another kind')}, and only UNet2DModel is supported"
        )
    if channels not in (1, 3) or unet.get("out_channels", 3) not in (channels, 2 * channels):
        return f"it takes {channels} channels, so it works on latents or needs a second image"
    if not unet.get("sample_size"):
        return "its config.json gives no sample_size"
    if unet.get("time_embedding_type", "positional") != "positional" or unet.get("class_embed_type"):
        return "only positional time embeddings and plain class embeddings are supported"
    if not scheduler:
        return "it has no scheduler_config.json to say which noise it was trained on"
    if not scheduler.keys() & {"beta_schedule", "trained_betas"} or scheduler.get("use_flow_sigmas"):
        return f"its {scheduler.get('_class_name', 'scheduler')} is not defined by a schedule of betas"
    if scheduler.get("prediction_type", "epsilon") not in _PARAMETERIZATIONS:
        return f"it predicts {scheduler['prediction_type']}, not one of {', '.join(_PARAMETERIZATIONS)}"
    if scheduler.get("rescale_betas_zero_snr") and scheduler.get("prediction_type", "epsilon") == "epsilon":
        return "it predicts the noise from pure noise, which says nothing of the image"
    return None


def _json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes()) if path.is_file() else {}
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    return document if isinstance(document, dict) else {}
