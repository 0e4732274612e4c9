"""`flowmatch train`."""

import time
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from flowmatch.api.command import command
from flowmatch.core.errors import option, require_extra
from flowmatch.core.events import Notice
from flowmatch.models import Model
from flowmatch.options.training import Train
from flowmatch.outputs.pages import Displayed
from flowmatch.runs.model_card import write_model_card
from flowmatch.runs.opening import open_run
from flowmatch.runs.sharing import is_checked
from flowmatch.runtime.group import ProcessGroup
from flowmatch.runtime.launch import launch, torchrun_group


@dataclass(frozen=True)
class TrainingResult(Displayed):
    model: Path
    report: Path | None
    steps: int
    resumed_from: int
    """The step that this call began at: 0 for a new run, and `steps` for one that was finished."""
    batch_size: int
    batch_per_process: int
    processes: int
    passes: int
    """Over which each process accumulates its gradient."""
    seconds: float
    """The time that this call took."""
    overrun_seconds: float
    """How far the run, over all its calls, went past a budget in minutes."""


@command(Train)
def train(options: Train) -> TrainingResult:
    """The device, the processes, checkpoints, previews and logs may change when a run is resumed."""
    if options.tensorboard:
        require_extra("tensorboard", "tensorboard", f"{option('tensorboard', True)}")
    started = time.monotonic() if options.started is None else options.started
    with nullcontext(options.group) if options.group else torchrun_group(options.device) as group:
        return launch(_train, replace(options, group=group, started=started), options.device)


def _train(options: Train, group: ProcessGroup) -> TrainingResult:
    run, observe = open_run(options, group), options.observe
    folder, planned, started = run.folder, run.config.plan.recipe, run.started
    with ExitStack() as held:
        group.on_leader(lambda: held.enter_context(folder.claimed(run.config)))
        resumed_from = group.from_leader(folder.trained_steps)
        if resumed_from < planned.steps:
            run.restore(observe)
            resumed_from = run.trainer.step
            run.finish(options)
        else:
            observe(Notice(f"This run is finished: it has taken all its {planned.steps:,} steps."))
        if group.is_leader:
            write_model_card(folder, run.config, run.setup.data)
        if group.is_leader and options.report and not is_checked(folder.report):
            from flowmatch.runs.report import write_report  # Only a report waits for matplotlib.

            model = Model.read(folder.model, run.setup.factory, run.trainer.schedule.precision)
            model.flow.to(run.setup.device)
            write_report(model.updated(codec=run.setup.codec), run.setup.data, run.config, folder, observe)

    budget = run.config.request.seconds if resumed_from < planned.steps else None
    overrun = max(0.0, run.seconds - budget) if budget else 0.0
    if budget and overrun > 0.05 * budget:
        observe(Notice(f"Finishing the plan overran the budget of {budget:g} s by {overrun:.1f} s."))
    return TrainingResult(
        model=folder.model,
        report=folder.report if options.report else None,
        steps=planned.steps,
        resumed_from=resumed_from,
        batch_size=planned.batch_size,
        batch_per_process=-(-planned.batch_size // group.size),
        processes=group.size,
        passes=run.trainer.passes,
        seconds=round(time.monotonic() - started, 1),
        overrun_seconds=round(overrun, 1),
    )
