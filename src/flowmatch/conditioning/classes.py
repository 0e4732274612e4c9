"""Conditioning on one of a fixed list of classes."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Self
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from flowmatch.conditioning.kind import Conditioning
from flowmatch.core.errors import UserError, unknown
from flowmatch.core.fields import Condition
from flowmatch.data import ImageSet, Split
from flowmatch.options.training import Training


class Classes(Conditioning):
    """A label is an index into `names`, and the null label is `len(names)`."""

    kind: str = "classes"
    names: tuple[str, ...]

    @classmethod
    def for_training(cls, data: ImageSet, options: Training) -> Self | None:
        return cls(names=data.classes, has_null=options.class_dropout > 0) if data.classes else None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.names

    def canonical(self, condition: Condition) -> Condition:
        """A class's name, from its index or from its name in any letter case."""
        if condition is None:
            return None
        if isinstance(condition, str):
            name = normalize("NFC", condition)
            alike = (
                [name]
                if name in self._indices
                else [each for each in self._indices if each.casefold() == name.casefold()]
            )
            if len(alike) == 1:
                return self.names[self._indices[alike[0]]]
        if isinstance(condition, Integral) and 0 <= int(condition) < len(self.names):
            return self.names[int(condition)]
        raise unknown("class", condition, self.names)

    def encode(self, conditions: Sequence[Condition]) -> Tensor:
        if None in conditions and not self.has_null:
            raise UserError(
                "This model was trained without class dropout, so it has no unconditional branch. "
                "Give it a class, and leave the guidance at 1."
            )
        null = len(self.names)
        return torch.tensor(
            [null if each is None else self._indices[normalize("NFC", str(each))] for each in conditions]
        )

    def of_images(self, split: Split, rows: np.ndarray, dropped: np.ndarray) -> Tensor:
        known = split.labels[rows]
        return torch.from_numpy(np.where(dropped | (known < 0), len(self.names), known))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {normalize("NFC", name): index for index, name in enumerate(self.names)}
