"""What a section shows, and the record of the code that made it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from matplotlib.figure import Figure

from flowmatch.outputs.sheets import Sheet

T = TypeVar("T")


@dataclass
class Exhibit:
    figures: list[Sheet | Figure] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """Sentences about what was measured in this run."""
    calls: dict[str, list[str]] = field(default_factory=dict)
    """For the source of each function that was run, how it was called."""

    def run(self, function: Callable[..., T], **arguments: Any) -> T:
        """Call `function`. The page shows its own source, so the two cannot disagree."""
        self.cite(function, **arguments)
        return function(**arguments)

    def cite(self, function: Callable[..., Any], **arguments: Any) -> None:
        written = ", ".join(f"{name}={_written(name, value)}" for name, value in arguments.items())
        calls = self.calls.setdefault(_source(function), [])
        if (call := f"{function.__name__}({written})") not in calls:
            calls.append(call)

    @property
    def code(self) -> str:
        return "\n\n".join("\n".join([source, *calls]) for source, calls in self.calls.items())


def _source(function: Callable[..., Any]) -> str:
    """Without annotations, whose names a reader would have to import."""
    _, _, body = inspect.getsource(function).partition(":\n")
    return f"def {function.__name__}({', '.join(inspect.signature(function).parameters)}):\n{body}"


def _written(name: str, value: object) -> str:
    """A literal if it is one, or else its name."""
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, Sequence) and all(isinstance(each, str | int | float) for each in value):
        return repr(value)
    return name
