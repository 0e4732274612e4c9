"""What every kind of conditioning offers."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.fields import Condition
from flowmatch.core.settings import Settings
from flowmatch.data import ImageSet, Split
from flowmatch.nets.layers import Embedding
from flowmatch.options.training import Training


class Conditioning(Settings):
    """Turns what a user asks for into the `label` that a network takes. Its fields are stored with a model.

    This class itself is the kind that takes no condition.
    """

    takes_text: ClassVar[bool] = False

    kind: str = "none"
    has_null: bool = True
    """Whether the network was also trained without its condition, as guidance needs."""
    unused_classes: Annotated[int, Field(ge=0, le=10**7)] = 0
    """A network that had this many classes, and was fine-tuned without any, is always told "no class"."""

    @classmethod
    def for_training(cls, data: ImageSet, options: Training) -> Self | None:
        """The conditioning of a new run; None if this kind does not apply to it."""
        return cls()

    @property
    def classes(self) -> tuple[str, ...]:
        return ()

    @property
    def embedding(self) -> Embedding:
        """What a built-in network needs to take its labels."""
        return len(self.classes) or self.unused_classes

    @property
    def is_conditional(self) -> bool:
        return self.kind != "none"

    @property
    def can_guide(self) -> bool:
        return self.is_conditional and self.has_null

    def canonical(self, condition: Condition) -> Condition:
        """The one spelling of `condition`. It is refused if this model cannot take it."""
        if condition is not None:
            raise UserError(f"This model has no classes, so it cannot take the prompt {condition!r}.")
        return None

    def title(self, condition: Condition) -> str:
        return str(self.canonical(condition) or "no prompt")

    def encode(self, conditions: Sequence[Condition]) -> Tensor | None:
        """The labels (len(conditions), ...) of canonical conditions. That of None is the null label."""
        return torch.full((len(conditions),), self.unused_classes) if self.unused_classes else None

    def of_images(self, split: Split, rows: np.ndarray, dropped: np.ndarray) -> Tensor | None:
        """The labels of the images at `rows`, with the null label where `dropped` is true."""
        return self.encode([None] * len(rows))

    def labels(self, conditions: Sequence[Condition]) -> Tensor | None:
        """The labels of conditions as users give them."""
        return self.encode([self.canonical(condition) for condition in conditions])
