"""Calls of the public functions, run one at a time and watched from other threads."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer, Progress


@dataclass(eq=False)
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
            self.notices.append(event.text)
        else:
            self.progress = event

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
        self._thread = ThreadPoolExecutor(1)
        self._unfinished: set[Job] = set()

    @property
    def is_training(self) -> bool:
        return self.training is not None and not self.training.future.done()

    def require_free(self) -> None:
        if self.is_training:
            raise UserError("A training is using the machine. Wait for it, or stop it in the Train tab.")

    def start(self, job: Job, work: Callable[[Observer], object]) -> Job:
        self.require_free()
        self._unfinished.add(job)
        job.future = self._thread.submit(work, job.observe)
        job.future.add_done_callback(lambda _: self._unfinished.discard(job))
        return job

    def stop_training(self) -> None:
        if self.training:
            self.training.cancel()

    def close(self) -> None:
        for job in list(self._unfinished):
            job.cancel()
        self._thread.shutdown()
