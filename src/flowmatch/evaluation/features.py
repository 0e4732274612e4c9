"""The pretrained networks whose features are compared. Their weights are real, or there is an error."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional

from flowmatch.core import hub
from flowmatch.core.errors import UserError, option, require_extra
from flowmatch.core.files import digest_of
from flowmatch.core.pictures import visible
from flowmatch.core.pixels import to_levels

DINOV2 = "facebook/dinov2-small"


@dataclass(frozen=True)
class Extractor:
    name: str
    weights: str
    """A digest, so that features from other weights are never mixed with these."""
    width: int
    network: Callable[[Tensor], Tensor]
    device: torch.device

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Features (B, width) of images in [-1, 1], as they would be after saving: 8-bit and RGB."""
        levels = to_levels(visible(images)).expand(-1, 3, -1, -1).to(self.device)
        return torch.cat([self.network(part).float().cpu() for part in levels.split(self._batch_size)])

    @property
    def _batch_size(self) -> int:
        return 8 if self.device.type == "cpu" else 128


def inception(weights: Path | None, device: torch.device) -> Extractor:
    """The Inception-v3 of standard FID, with torch-fidelity's own network and resizing."""
    require_extra("torch_fidelity", "fid", "Measuring FID or KID")
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

    if weights is None:
        weights = Path(torch.hub.get_dir()) / "checkpoints" / URL_INCEPTION_V3.rpartition("/")[2]
        if not weights.exists():
            try:
                weights.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(
                    URL_INCEPTION_V3, str(weights), weights.stem.rpartition("-")[2]
                )
            except (OSError, RuntimeError) as error:
                raise UserError(
                    f"Cannot download the Inception weights ({error}). Fetch {URL_INCEPTION_V3} "
                    f"some other way, and give it as {option('inception_weights')}."
                ) from error
    try:
        # torch-fidelity unpickles without restriction, so first make sure that these are only tensors.
        torch.load(weights, map_location="cpu", weights_only=True)
        network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], str(weights)).to(device)
    except Exception as error:  # An unpickler fails with whatever type the bytes lead it to.
        raise UserError(
            f"{weights} is not a file of torch-fidelity's Inception weights ({type(error).__name__}). "
            f"Give {option('inception_weights')} a copy of {URL_INCEPTION_V3}."
        ) from error
    return Extractor("inception-v3", digest_of(weights)[:16], 2048, lambda levels: network(levels)[0], device)


def dinov2(weights: Path | None, device: torch.device) -> Extractor:
    """The class token of DINOv2-S/14, on the whole image resized bicubically to 224 pixels."""
    require_extra("transformers", "fid", "Measuring with DINOv2")
    from transformers import Dinov2Model

    try:
        folder = weights or hub.download(DINOV2, kind="model", patterns=["config.json", "model.safetensors"])
    except UserError as error:
        raise UserError(f"{error.marked} A local copy goes in {option('dinov2_weights')}.") from error
    if not (folder / "model.safetensors").is_file():
        raise UserError(
            f"{folder} holds no model.safetensors. Give {option('dinov2_weights')} a copy of {DINOV2}."
        )
    try:
        loaded: Any = Dinov2Model.from_pretrained(folder, use_safetensors=True, output_loading_info=True)
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise UserError(
            f"Cannot load {folder}. Give {option('dinov2_weights')} a whole copy of {DINOV2}."
        ) from error
    model, report = loaded
    if report["missing_keys"]:
        raise UserError(
            f"{folder} lacks some DINOv2 weights. Give {option('dinov2_weights')} a copy of {DINOV2}."
        )
    model.to(device)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device)[
        ..., None, None
    ]

    def network(levels: Tensor) -> Tensor:
        resized = functional.interpolate(levels / 255, (224, 224), mode="bicubic", antialias=True).clamp(0, 1)
        return model((resized - mean) / deviation).pooler_output

    return Extractor(
        "dinov2", digest_of(folder / "model.safetensors")[:16], model.config.hidden_size, network, device
    )


EXTRACTORS = {"inception": inception, "dinov2": dinov2}
