"""Progress on standard error, and results on standard output."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, TextIO

from rich import progress
from rich.console import Console
from rich.text import Text

from flowmatch.core.events import Notice, Observer, Progress
from flowmatch.core.spelling import in_shell

_SECONDS_BETWEEN_LINES = 15
_LIST_ITEMS_SHOWN = 20


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed:,.1f}/s" if task.speed else "")


@contextmanager
def progress_display() -> Iterator[Observer]:
    """An observer that draws a bar on a terminal, and prints a line now and then into a log file."""
    console = _console(sys.stderr)
    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        _Rate(),
        progress.TimeRemainingColumn(),
    ]
    bar = progress.Progress(
        columns[0],
        progress.BarColumn(bar_width=24),
        *columns[1:],
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=console.quiet or not console.is_terminal,
    )
    printed_at = time.monotonic()

    def observe(event: Progress | Notice) -> None:
        nonlocal printed_at
        if isinstance(event, Notice):
            console.print(event.spelled(in_shell))
            return
        if not bar.tasks or bar.tasks[0].description != event.task:
            for finished in bar.task_ids:
                bar.remove_task(finished)
            bar.add_task(event.task, completed=event.done, detail="")
        (task,) = bar.tasks
        bar.update(task.id, completed=event.done, total=event.total, detail=event.detail)
        if not console.is_terminal and time.monotonic() - printed_at > _SECONDS_BETWEEN_LINES:
            console.print(*(column.render(task) for column in columns))
            printed_at = time.monotonic()

    with bar:
        yield observe


def show(result: Any, as_json: bool) -> None:
    """Print a record or a mapping as one JSON object, or as an indented list for people."""
    values = _plain(result)
    text = json.dumps(values, default=str) if as_json else "\n".join(_lines(values))
    _console(sys.stdout).print(text)


def _plain(result: Any) -> Any:
    """A record as a mapping, without the tensors that it keeps for callers in Python."""
    if not is_dataclass(result):
        return result
    return {each.name: _plain(getattr(result, each.name)) for each in fields(result) if each.repr}


def _console(file: TextIO) -> Console:
    quiet = os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ  # Only torchrun's first speaks.
    return Console(file=file, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _lines(values: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in values.items():
        label = f"{indent}{name if indent else name.replace('_', ' ')}:"
        if isinstance(value, Mapping) and value:
            yield label
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield label
            yield from (f"{indent}  {': '.join(map(str, row.values()))}" for row in value)
        elif value is not None:
            yield f"{label} {_brief(value)}"


def _brief(value: object) -> str:
    if isinstance(value, list | tuple | Mapping):
        hidden = len(value) - _LIST_ITEMS_SHOWN
        shown = ", ".join(map(_brief, list(value)[:_LIST_ITEMS_SHOWN])) or "none"
        return f"{shown} and {hidden} more" if hidden > 0 else shown
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1000 else str(value)
