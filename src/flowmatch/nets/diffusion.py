"""A diffusion model's U-Net from diffusers, behind the change of variables that makes it a flow.

Its state at a step is a x1 + s x0 with a^2 + s^2 = 1. That is our x_t at t = a / (a + s), scaled to unit
length.
"""

from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from flowmatch.core.errors import UserError, require_extra
from flowmatch.core.fields import per_row
from flowmatch.nets.architecture import Architecture
from flowmatch.nets.layers import Embedding


class Diffusion(Architecture):
    # Their noise is slightly biased near t = 0, where long steps would turn that into a cast of colour.
    sampler: ClassVar[dict[str, Any]] = {"solver": "dpm2", "spacing": "logit"}

    kind: Literal["diffusion"] = "diffusion"
    unet: dict[str, Any]
    """The arguments of diffusers' UNet2DModel."""
    times: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=2)]
    """Our time at each of its steps, from its last and noisiest."""

    @field_validator("times")
    @classmethod
    def _rising(cls, times: tuple[float, ...]) -> tuple[float, ...]:
        if any(later <= earlier for earlier, later in pairwise(times)):
            raise ValueError("the noise must fall at every step")
        return times

    @property
    def summary(self) -> str:
        widths = "-".join(map(str, self.unet.get("block_out_channels", ())))
        return f"a diffusers U-Net, widths {widths}, of {len(self.times):,} steps"

    def learning_rate(self, steps: int) -> float:
        return 2e-4

    def build(self, shape: tuple[int, ...], embedding: Embedding) -> nn.Module:
        classes = embedding if isinstance(embedding, int) else 0
        require_extra("diffusers", "pretrained", "A diffusers model")
        from diffusers import UNet2DModel

        try:
            unet = UNet2DModel(**self.unet | {"num_class_embeds": classes + 1 if classes else None})
        except (TypeError, ValueError, IndexError) as error:
            raise UserError(f"diffusers cannot build this U-Net: {error}") from None
        return DiffusionNetwork(unet, self.times)


class DiffusionNetwork(nn.Module):
    def __init__(self, unet: Any, times: tuple[float, ...]) -> None:
        super().__init__()
        self.unet = unet.to(memory_format=torch.channels_last)
        self.valid_times = times[0], times[-1]
        self.times: Tensor
        self.register_buffer("times", torch.tensor(times, device="cpu"), persistent=False)

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None = None) -> Tensor:
        # Between two of its steps it is given a fractional one, and outside them the nearest.
        after = torch.bucketize(t.contiguous(), self.times).clamp(1, len(self.times) - 1)
        share = ((self.times[after] - t) / (self.times[after] - self.times[after - 1])).clamp(0, 1)
        step = len(self.times) - 1 - after + share
        if label is None and (rows := self.unet.config.num_class_embeds):
            label = torch.full_like(after, rows - 1)
        scaled = x / per_row(torch.hypot(t, 1 - t), x)
        output = self.unet(scaled.contiguous(memory_format=torch.channels_last), step, label).sample
        return output[:, : x.shape[1]]  # Any further channels are variances, which a flow has no use for.
