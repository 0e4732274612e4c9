"""What a module must offer to add a kind of pretrained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch

from flowmatch.core.settings import Precision
from flowmatch.models import Model


@dataclass(frozen=True)
class LoadSettings:
    """As `fm.load` describes them."""

    device: torch.device
    precision: Precision | None = None
    size: tuple[int, int] | None = None
    more_tokens: bool = False
    text_encoder: str | None = None


class Adapter(Protocol):
    MARKS: tuple[str, ...]
    """Patterns of names, any of which tells a folder of this kind from a run or from images."""

    def fetch(self, repository: str, options: LoadSettings) -> Path | None:
        """Download a Hub repository of this kind; None for another kind."""

    def read(self, path: Path, options: LoadSettings) -> Model | None:
        """The model in a file or folder of this kind; None for another kind."""
