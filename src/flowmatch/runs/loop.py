"""The one loop that takes a trainer to the end of its schedule."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from flowmatch.core.errors import DivergedError
from flowmatch.core.events import Observer, Progress
from flowmatch.runtime.signals import deferred_stop
from flowmatch.training.trainer import Step, Trainer

Consumer = Callable[[Step], None]


def run_steps(
    trainer: Trainer[Any],
    consumers: Sequence[Consumer],
    save: Callable[[], None],
    save_seconds: float,
    observe: Observer,
) -> None:
    """Give each step to the `consumers`, and call `save` at intervals and at the end.

    A stop signal, or an exception from `observe`, saves before it acts.
    """
    saved_at, loss = time.monotonic(), math.nan
    with deferred_stop() as stop:
        for step in trainer.steps(stop):
            for consume in consumers:
                consume(step)
            if step.loss is not None:
                loss = step.loss if math.isnan(loss) else loss + 0.02 * (step.loss - loss)
                if time.monotonic() - saved_at >= save_seconds:
                    save()
                    saved_at = time.monotonic()
            detail = f"loss {loss:.4f}" + (f", {trainer.skipped} skipped" if trainer.skipped else "")
            try:
                observe(Progress("Training", step.number, trainer.schedule.steps, detail))
            except BaseException:
                save()
                raise
        if trainer.skipped == trainer.step > 0:
            raise DivergedError(f"Training diverged: none of its {trainer.step} steps was finite.")
        save()
