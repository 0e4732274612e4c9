"""What a model can be asked for: a class, a text, or nothing."""

from typing import Any

from flowmatch.conditioning.classes import Classes
from flowmatch.conditioning.kind import Conditioning
from flowmatch.conditioning.text import Text
from flowmatch.data import ImageSet
from flowmatch.options.training import Training

__all__ = ["TRAINABLE", "Classes", "Conditioning", "Text", "for_training", "from_stored"]

TRAINABLE: tuple[type[Conditioning], ...] = (Classes, Conditioning)
"""The kinds that a run can train and a file can hold. A run takes the first that applies."""


def for_training(data: ImageSet, options: Training) -> Conditioning:
    return next(filter(None, (kind.for_training(data, options) for kind in TRAINABLE)))


def from_stored(stored: Any) -> Any:
    """The conditioning that a file's header describes."""
    kinds = {kind.model_fields["kind"].default: kind for kind in TRAINABLE}
    if isinstance(stored, dict) and str(stored.get("kind")) not in kinds:
        raise ValueError(f"its kind must be one of {', '.join(kinds)}")
    return kinds[stored["kind"]].model_validate(stored) if isinstance(stored, dict) else stored
