"""`flowmatch train`."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from flowmatch.commands.launching import across_devices, torchrun_team
from flowmatch.commands.resuming import read_parent, require_same_data, require_same_request
from flowmatch.commands.run_folder import DataRecord, RunConfig, RunFolder
from flowmatch.commands.running import Run
from flowmatch.commands.sharing import write_model_card
from flowmatch.commands.training_data import open_training_data
from flowmatch.core.allocator import keep_freed_memory
from flowmatch.core.devices import Precision, has_native_bfloat16, pick_device
from flowmatch.core.errors import UserError, require_extra
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.files import PathLike, user_path, write_atomically
from flowmatch.core.specs import positive
from flowmatch.core.team import CURRENT
from flowmatch.data import Data, Fit, parse_size
from flowmatch.flow import Denoising
from flowmatch.flow.times import Times
from flowmatch.flow.weightings import Weighting
from flowmatch.models import Model
from flowmatch.nets import Factory, factory_for
from flowmatch.reports.inline import framed
from flowmatch.training.assembly import Materials
from flowmatch.training.planning import make_plan
from flowmatch.training.recipe import Plan
from flowmatch.training.request import Request


@dataclass(frozen=True)
class TrainingResult:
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
    """Of this call."""
    overrun_seconds: float
    """How far the run, over all its calls, went past a budget in minutes."""

    def _repr_html_(self) -> str | None:
        return framed(self.report) if self.report else None


@across_devices
def train(
    data: Data,
    out: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    size: int | str | tuple[int, int] | None = None,
    fit: Fit | None = None,
    classes: bool = True,
    value_range: tuple[float, float] | None = None,
    grey: bool = False,
    limit: int | None = None,
    mirror: bool = False,
    seed: int = 0,
    from_model: PathLike | None = None,
    recipe: str = "fast",
    network: str | Factory | None = None,
    parameters: str | int | None = None,
    parameterization: str | None = None,
    weighting: str | Weighting = "velocity",
    times: str | Times = "uniform",
    pairing: str = "independent",
    class_dropout: float = 0.1,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    snapshots: int | None = None,
    precision: str | None = None,
    device: str | None = None,
    devices: int = 1,
    micro_batch: int | None = None,
    checkpoint_seconds: float = 30,
    previews: bool = True,
    report: bool = True,
    tensorboard: bool = False,
    observe: Observer = ignore,
    started: float | None = None,
) -> TrainingResult:
    """Train a model of `data` in the folder `out`, or resume the run that the same call began there.

    `flowmatch train --help` describes the options. Those from `device` on may change between resumptions.

    Args:
        data: A path or a name; a tensor or an array of images; or a torch `Dataset` or a list, whose items
            are images or (image, label). Floats lie in [-1, 1], unless `value_range` says otherwise.
        from_model: A MODEL to fine-tune. Its network and image size are kept; classes are matched by name.
        devices: Share each batch among this many GPUs or CPU processes. Under torchrun, its processes do.
        observe: Is given progress and notices. An exception from it stops the run at a checkpoint.
        started: When `minutes` began to count, on `time.monotonic`. By default, now.
    """
    started = time.monotonic() if started is None else started
    request = Request.checked(
        {
            "minutes": minutes,
            "steps": steps,
            "size": None if size is None else "{}x{}".format(*parse_size(size)),
            "fit": fit,
            "classes": classes,
            "value_range": value_range,
            "grey": grey,
            "limit": limit,
            "recipe": recipe,
            "parameters": parameters,
            "mirror": mirror,
            "seed": seed,
            "network": network and _name(network),
            "parameterization": parameterization,
            "weighting": _name(weighting),
            "times": _name(times),
            "pairing": pairing,
            "class_dropout": class_dropout,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "snapshots": snapshots,
            "precision": precision,
        }
    )
    objective = Denoising(
        weighting if callable(weighting) else request.weighting,
        times if callable(times) else request.times,
        pairing,
    )
    factory = factory_for(network)
    if tensorboard:
        require_extra("tensorboard", "tensorboard", "--tensorboard")
    if micro_batch is not None:
        positive("The micro-batch", micro_batch)
    keep_freed_memory()

    folder = RunFolder(user_path(out))
    with torchrun_team(device), ExitStack() as held:
        team, target = CURRENT.get(), pick_device(device)
        # All that can be refused is refused before the folder is made or changed.
        stored = team.from_leader(folder.read_config)
        if stored:
            require_same_request(folder, stored, request, objective, data)
        # To resume, the others need only the leader's checkpoint.
        parent, digest = (
            read_parent(folder, stored, from_model, factory) if team.leads or not stored else (None, None)
        )
        fit = stored.data.fit if stored else request.fit or (parent.fit if parent else "crop")
        fixed_shape = stored.data.shape if stored else parent.shape if parent else None
        images = open_training_data(data, request, target, fit, fixed_shape, observe).limited(request.limit)
        if len(set(team.gather(images.fingerprint))) > 1:
            raise UserError(f"{images.name} differs from one machine to another. Give each the same copy.")
        materials = Materials(images, objective, target, factory, parent, team, micro_batch)
        config = stored or team.share(
            RunConfig(
                request=request,
                parent=digest,
                objective=objective.profile(),
                data=DataRecord.of(images, fit),
                plan=make_plan(request, materials, started, observe),
            )
        )
        require_same_data(folder, config, images)
        run = Run(folder, config, materials, materials.trainer(_runnable(config, target, observe)), started)

        planned = config.plan.recipe
        team.on_leader(lambda: held.enter_context(folder.claimed(config)))
        resumed_from = team.from_leader(folder.trained_steps)
        if resumed_from < planned.steps:
            run.resume(observe)
            resumed_from = run.trainer.step
            observe(Notice(run.description()))
            run.finish(observe, checkpoint_seconds, previews, tensorboard)
        else:
            observe(Notice(f"This run is finished: it has taken all its {planned.steps:,} steps."))
        if team.leads:
            write_model_card(folder, config)
        if team.leads and report and not folder.report.exists():
            _write_report(folder, config, materials, run.trainer.schedule.precision, observe)

    budget = request.seconds if resumed_from < planned.steps else None
    overrun = max(0.0, run.seconds - budget) if budget else 0.0
    if budget and overrun > 0.05 * budget:
        observe(Notice(f"Finishing the plan overran the budget of {budget:g} s by {overrun:.1f} s."))
    return TrainingResult(
        model=folder.model,
        report=folder.report if report else None,
        steps=planned.steps,
        resumed_from=resumed_from,
        batch_size=planned.batch_size,
        batch_per_process=-(-planned.batch_size // team.size),
        processes=team.size,
        passes=run.trainer.passes,
        seconds=round(time.monotonic() - started, 1),
        overrun_seconds=round(overrun, 1),
    )


def _name(choice: str | Callable[..., object]) -> str:
    if isinstance(choice, str):
        return choice
    return f"{choice.__module__}:{getattr(choice, '__qualname__', type(choice).__qualname__)}"


def _runnable(config: RunConfig, device: torch.device, observe: Observer) -> Plan:
    """The plan, unless it was made on another machine for a precision that this one only emulates."""
    plan = config.plan
    if plan.recipe.precision == "float32" or config.request.precision or has_native_bfloat16(device):
        return plan
    observe(Notice("This device has no native bfloat16, so the run goes on in float32."))
    return plan.updated({"recipe": plan.recipe.updated({"precision": "float32"})})


def _write_report(
    folder: RunFolder, config: RunConfig, materials: Materials, precision: Precision, observe: Observer
) -> None:
    # Imported late, so that a mistake in the arguments does not wait for matplotlib.
    from flowmatch.commands.run_report import run_page

    observe(Notice("Writing the report."))
    model = Model.read(folder.model, materials.factory, precision)
    model.flow.to(materials.device)
    page = run_page(model, materials.data, config, folder)
    write_atomically(folder.report, page.html().encode())
    if page.copying:
        observe(
            Notice(f"The model is copying its training set: {page.copies} of {len(page.samples)} samples.")
        )
