"""The codec of a flow that runs on the pictures themselves."""

from typing import ClassVar, Literal

from torch import Tensor

from flowmatch.core.settings import Settings


class Pixels(Settings):
    is_latent: ClassVar[bool] = False

    kind: Literal["pixels"] = "pixels"
    clipped: bool = True
    """Whether samples lie in [-1, 1]. Those of other data than images need not."""

    def state_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def encode(self, images: Tensor) -> Tensor:
        """From (B, *shape) to (B, *state_shape)."""
        return images

    def decode(self, states: Tensor) -> Tensor:
        return states

    def clip(self, states: Tensor) -> Tensor:
        """States at t = 1, within the range that real ones have."""
        return states.clamp(-1, 1) if self.clipped else states
