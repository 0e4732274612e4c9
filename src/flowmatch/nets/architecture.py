"""What the stored settings of every kind of network offer, and the defaults that each may change."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field
from torch import Tensor, nn

from flowmatch.core.settings import Settings
from flowmatch.nets.layers import Embedding

Shape = tuple[int, ...]
Width = Annotated[int, Field(gt=0, le=32_768)]


class Architecture(Settings):
    """Its defaults are the safe ones, for a network that flowmatch knows nothing about."""

    optimizer: ClassVar[str] = "adam"
    distillation_rate: ClassVar[float] = 2e-4
    sampler: ClassVar[dict[str, Any]] = {}
    """How its default sampler differs from the usual one."""
    is_slow: ClassVar[bool] = False
    """Whether an image takes so long that commands should make as few as they can."""

    @property
    def summary(self) -> str:
        raise NotImplementedError

    @property
    def takes_classes(self) -> bool:
        return True

    def build(self, shape: Shape, embedding: Embedding) -> nn.Module:
        """The network for states of `shape`. Muon trains the weights that its `hidden_weights()` gives."""
        raise NotImplementedError

    def resized(self, weights: dict[str, Tensor], old: Shape, new: Shape) -> dict[str, Tensor] | None:
        """Weights for states of the `new` shape that act much as these do on the `old`, if it can."""
        return None

    def parameterization(self, channels: int, may_clip: bool) -> str:
        """What it should predict. `may_clip` says that its estimates may be kept within [-1, 1]."""
        return "velocity"

    def learning_rate(self, steps: int) -> float:
        return 1e-3

    def decay_share(self, steps: int) -> float:
        """The last share of the steps, over which the rate falls to zero."""
        return 1

    def batch_size(self, usual: int, afforded_steps: Callable[[], int]) -> int:
        """For a budget in minutes, which affords so many steps of the `usual` size."""
        return usual

    def regularized(self, epochs: float) -> Self:
        return self


class Scalable(Architecture):
    """A built-in network that comes in any size.

    It also has a `width`, and a static method `scaled`, which is a `Family`.
    """

    optimizer = "muon"
    distillation_rate = 4e-3
    peak_rate: ClassVar[float] = 0.006

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0

    @classmethod
    def family(cls: Any) -> Any:
        """The `Family` that "kind" or "kind:numbers" names, from those numbers."""
        return cls.scaled

    @staticmethod
    def ladder(shape: Shape, of_size: Callable[[int], Architecture]) -> Iterator[tuple[Architecture, float]]:
        """Networks of rising size, each with the number of training images from which it is the best one."""
        counts = [200_000, 500_000, 1_000_000, 2_000_000, 5_000_000, 12_000_000, 35_000_000]
        return ((of_size(count), count / 5) for count in counts)

    def learning_rate(self: Any, steps: int) -> float:
        """Longer runs and wider networks need less."""
        return self.peak_rate * min(1, (1000 / steps) ** 0.25) * min(1, (48 / self.width) ** 0.5)

    def regularized(self, epochs: float) -> Self:
        """There is no dropout until images are seen often enough to be learned by heart."""
        return self.updated({"dropout": 0.0 if epochs < 100 else 0.1 if epochs < 400 else 0.2})
