"""`flowmatch train`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from flowmatch.commands.resuming import read_parent, require_same_data, require_same_request
from flowmatch.commands.run_folder import DataRecord, RunConfig, RunFolder
from flowmatch.commands.running import Run
from flowmatch.commands.training_data import open_training_data
from flowmatch.core.allocator import keep_freed_memory
from flowmatch.core.devices import Precision, has_native_bfloat16, pick_device
from flowmatch.core.errors import require_extra
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.files import PathLike, user_path, write_atomically
from flowmatch.data import Fit, parse_size
from flowmatch.flow import Denoising
from flowmatch.flow.times import Times
from flowmatch.flow.weightings import Weighting
from flowmatch.models import Model
from flowmatch.nets import Factory, factory_for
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
    seconds: float
    """Of this call."""
    overrun_seconds: float
    """How far the run, over all its calls, went past a budget in minutes."""


def train(
    data: PathLike,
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
        from_model: A MODEL to fine-tune. Its network and image size are kept; classes are matched by name.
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
    target = pick_device(device)
    if tensorboard:
        require_extra("tensorboard", "tensorboard", "--tensorboard")
    keep_freed_memory()

    # All that can be refused is refused before the folder is made or changed.
    folder = RunFolder(user_path(out))
    config = folder.read_config()
    if config:
        require_same_request(folder, config, request, objective, data)
    parent, parent_digest = read_parent(folder, config, from_model, factory)
    fit = config.data.fit if config else request.fit or (parent.fit if parent else "crop")
    fixed_shape = config.data.shape if config else parent.shape if parent else None
    images = open_training_data(data, request, target, fit, fixed_shape, observe).limited(request.limit)
    materials = Materials(images, objective, target, factory, parent)
    if config is None:
        plan = make_plan(request, materials, started, observe)
        config = RunConfig(
            request=request,
            parent=parent_digest,
            objective=objective.profile(),
            data=DataRecord.of(images, fit),
            plan=plan,
        )
    require_same_data(folder, config, images)
    run = Run(folder, config, materials, materials.trainer(_runnable(config, target, observe)), started)

    planned = config.plan.recipe
    with folder.claimed(config):
        resumed_from = folder.trained_steps()
        if resumed_from < planned.steps:
            run.resume()
            resumed_from = run.trainer.step
            observe(Notice(run.description()))
            run.finish(observe, checkpoint_seconds, previews, tensorboard)
        else:
            observe(Notice(f"This run is finished: it has taken all its {planned.steps:,} steps."))
        if report and not folder.report.exists():
            _write_report(folder, config, materials, run.trainer.schedule.precision, observe)

    overrun = (
        max(0.0, run.seconds - request.seconds) if request.seconds and resumed_from < planned.steps else 0.0
    )
    if request.seconds and overrun > 0.05 * request.seconds:
        observe(Notice(f"Finishing the plan overran the budget of {request.seconds:g} s by {overrun:.1f} s."))
    return TrainingResult(
        model=folder.model,
        report=folder.report if report else None,
        steps=planned.steps,
        resumed_from=resumed_from,
        batch_size=planned.batch_size,
        batch_per_process=planned.batch_size,
        processes=1,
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
    page = run_page(model, materials.data, config, folder.read_metrics())
    write_atomically(folder.report, page.html().encode())
    if page.copying:
        observe(
            Notice(f"The model is copying its training set: {page.copies} of {len(page.samples)} samples.")
        )
