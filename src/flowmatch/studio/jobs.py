"""Calls of the public functions, run one at a time and watched from other threads."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer, Progress
from flowmatch.core.spelling import in_shell

_FIELDS = {"minutes": "Minutes", "seed": "Seed", "steps": "Steps", "guidance": "Guidance", "prompt": "Prompt"}


def in_studio(name: str, value: object) -> str:
    """An option by the name of its field. One that the page lacks is for the command that the page shows."""
    return f"“{_FIELDS[name]}”" if name in _FIELDS else in_shell(name, value)


@dataclass
class Job:
    command: str
    """The shell command that does the same."""
    folder: Path
    progress: Progress | None = None
    notices: list[str] = field(default_factory=list)
    cancelled: bool = False
    future: Future[Any] = field(default_factory=Future)

    def observe(self, event: Progress | Notice) -> None:
        if self.cancelled:
            raise CancelledError
        if isinstance(event, Notice):
            self.notices.append(event.spelled(in_studio))
        else:
            self.progress = event

    def run(self, work: Callable[[Observer], object]) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            self.future.set_result(work(self.observe))
        except Exception as error:
            self.future.set_exception(error)
        finally:
            if not self.future.done():  # Ctrl-C, which goes on to end the studio.
                self.future.set_exception(CancelledError())

    def cancel(self) -> None:
        """At its next event, or before it starts."""
        self.cancelled = True
        self.future.cancel()

    def ends_within(self, seconds: float) -> bool:
        wait([self.future], seconds)
        return self.future.done()


class Runner:
    """Two jobs at once would share torch's generators, and spoil a training's measurement of its speed."""

    def __init__(self) -> None:
        self.training: Job | None = None
        self._waiting: SimpleQueue[tuple[Job, Callable[[Observer], object]]] = SimpleQueue()

    def require_free(self) -> None:
        if self.training and not self.training.future.done():
            raise UserError("A training is using the machine. Wait for it, or stop it in the Train tab.")

    def start(self, job: Job, work: Callable[[Observer], object]) -> Job:
        self.require_free()
        self._waiting.put((job, work))
        return job

    def stop_training(self) -> None:
        if self.training:
            self.training.cancel()

    def serve(self) -> NoReturn:
        """Do the jobs, on the main thread: Ctrl-C reaches them there, and torch on a CPU is faster."""
        try:
            while True:
                job, work = self._waiting.get()
                job.run(work)
        finally:
            while not self._waiting.empty():
                self._waiting.get()[0].cancel()
