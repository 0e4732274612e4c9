"""What long work tells its caller. Showing it is the caller's business."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from flowmatch.core.spelling import Spelling, in_python, spelled

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Progress:
    """`done` of the `total` units of `task` are finished."""

    task: str
    done: int
    total: int
    detail: str = ""
    images: "Tensor | None" = field(default=None, repr=False, compare=False)
    """While sampling, the batch as it is now, if showing it costs no decoding."""


@dataclass(frozen=True, repr=False)
class Notice:
    """A sentence for the user, such as a choice made for them."""

    marked: str

    @property
    def text(self) -> str:
        return self.spelled(in_python)

    def __repr__(self) -> str:
        return f"Notice({self.text!r})"

    def spelled(self, spelling: Spelling) -> str:
        return spelled(self.marked, spelling)


Observer = Callable[[Progress | Notice], None]


def ignore(event: Progress | Notice) -> None:
    """The observer that shows nothing."""


def renamed(observe: Observer, task: str) -> Observer:
    """`observe`, with all progress shown as that of `task`."""
    return lambda event: observe(replace(event, task=task) if isinstance(event, Progress) else event)


def duration(seconds: float) -> str:
    """Such as "3 minutes", in the largest unit of which there are at least two."""
    units = [("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)]
    unit, size = next((unit, size) for unit, size in units if seconds >= 2 * size or size == 1)
    return f"{seconds / size:,.0f} {unit}"
