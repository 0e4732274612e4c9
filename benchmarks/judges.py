"""Two judges of pictures, of different families. Nothing in flowmatch is trained against either."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.models import Inception3
from transformers import Dinov2Model

from flowmatch.core import hub
from flowmatch.evaluation.distances import frechet_distance, moments, share_covered
from flowmatch.evaluation.features import DINOV2

Features = dict[str, np.ndarray]
_FILES = ["config.json", "model.safetensors"]


@cache
def _judges() -> dict[str, Callable[[Tensor], Tensor]]:
    dinov2 = Dinov2Model.from_pretrained(hub.download(DINOV2, kind="model", patterns=_FILES))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def class_token(images: Tensor) -> Tensor:
        whole_patches = _resized(images, images.shape[-1] // 14 * 14)
        return dinov2(((whole_patches + 1) / 2 - mean) / deviation).pooler_output

    inception = Inception3(aux_logits=False, init_weights=False).eval()
    folder = hub.download("timm/inception_v3.tv_in1k", kind="model", patterns=_FILES)
    inception.load_state_dict(load_file(folder / "model.safetensors"))
    inception.fc = torch.nn.Identity()
    return {"DINOv2": class_token, "Inception": inception}


@torch.no_grad()
def features(images: Tensor, side: int) -> Features:
    """Of images in [-1, 1], once they are brought to `side` pixels."""
    parts = _resized(images, side).split(16)
    return {name: torch.cat([*map(judge, parts)]).numpy() for name, judge in _judges().items()}


def scores(samples: Features, held_out: Features) -> dict[str, tuple[float, float]]:
    """Each judge's Fréchet distance and recall."""
    return {
        name: (frechet_distance(moments(each), moments(held_out[name])), share_covered(held_out[name], each))
        for name, each in samples.items()
    }


def _resized(images: Tensor, side: int) -> Tensor:
    return interpolate(images, (side, side), mode="bicubic", antialias=True).clamp(-1, 1)
