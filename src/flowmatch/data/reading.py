"""The choices that decide which images and labels a source gives."""

from dataclasses import dataclass
from typing import Literal

from flowmatch.data.levels import ValueRange

Rules = Literal[1, 2]
"""The version of the rules for reading. A stored run or study keeps the one that it began with."""
RULES: Rules = 2


@dataclass(frozen=True)
class Reading:
    classes: bool = True
    labels: str | None = None
    """"folders", "leaf", or a column of the data's label table."""
    value_range: ValueRange | None = None
    rules: Rules = RULES
