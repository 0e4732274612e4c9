"""The codec of a flow that runs on an autoencoder's latents."""

from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PrivateAttr
from torch import Tensor

from flowmatch.codecs.autoencoders import Autoencoder
from flowmatch.core.errors import UserError, option
from flowmatch.core.settings import Settings


class Latents(Settings):
    """A state is the latents less each channel's `mean`, over one `scale`, so its variance is about 1."""

    is_latent: ClassVar[bool] = True

    kind: Literal["latents"] = "latents"
    source: Annotated[str, Field(pattern=r"^(bundled|\w[\w.-]*/\w[\w.-]*)$")] | None
    """The autoencoder's name; None for a local one, since a shared file holds no paths."""
    digest: str
    stride: Annotated[int, Field(gt=0, le=64)]
    mean: Annotated[tuple[float, ...], Field(min_length=1, max_length=1024)]
    scale: PositiveFloat
    _autoencoder: Autoencoder = PrivateAttr()

    def using(self, autoencoder: Autoencoder) -> Self:
        """A copy that can encode and decode. Any other autoencoder than its own is refused."""
        if autoencoder.digest != self.digest:
            own = self.source or "the one that it was trained with"
            own += f", in the version whose digest begins {self.digest[:12]}"
            raise UserError(
                f"This model learned the latents of another autoencoder. Give {option('autoencoder')} {own}."
            )
        opened = self.model_copy()
        opened._autoencoder = autoencoder
        return opened

    def state_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (len(self.mean), *(side // self.stride for side in shape[1:]))

    def encode(self, images: Tensor) -> Tensor:
        """From (B, 3, H, W) to (B, *state_shape)."""
        return self.normalised(self._autoencoder.encode(images))

    def decode(self, states: Tensor) -> Tensor:
        return self._autoencoder.decode(torch.add(self._mean(states), states, alpha=self.scale))

    def clip(self, states: Tensor) -> Tensor:
        return states

    def normalised(self, latents: Tensor) -> Tensor:
        return (latents - self._mean(latents)) / self.scale

    def _mean(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.mean)[:, None, None]
