"""The commands that make models."""

import time
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import flowmatch as fm
from flowmatch.cli.display import progress_display, show
from flowmatch.cli.options import (
    DataSource,
    Device,
    Devices,
    Json,
    Loading,
    ModelSource,
    Switch,
)
from flowmatch.training.course_recipes import usual_model
from flowmatch.training.request import Request


def demo(
    *, out: Path = Path("runs/demo"), minutes: float = 2, device: Device = None, json: Json = False
) -> None:
    """Train on bundled digits, then draw every digit, an anagram and a hybrid.

    Args:
        out: The run folder.
        minutes: How long to train.
    """
    with progress_display() as observe:
        result = fm.demo(out, minutes=minutes, device=device, observe=observe)
    show(result, json)


def train(
    data: DataSource,
    /,
    *,
    out: Path,
    request: Annotated[Request, Parameter(name="*")] = Request(),
    from_model: Annotated[str | None, Parameter(name="--from")] = None,
    device: Device = None,
    devices: Devices = 1,
    micro_batch: int | None = None,
    checkpoint_seconds: float = 30,
    previews: bool = True,
    report: bool = True,
    tensorboard: Switch = False,
    json: Json = False,
) -> None:
    """Train a model. Repeat the command to resume it.

    Args:
        out: The run folder: new, empty, or that of the run to resume.
        from_model: A model to fine-tune. Its network and size are kept; classes are matched by name.
        micro_batch: The most images in one pass; gradients accumulate over the rest. By default, what fits.
        checkpoint_seconds: Time between checkpoints.
        previews: Write samples and log the held-out loss as training goes.
        report: Write report.html at the end.
        tensorboard: Also log to the folder tensorboard/ in the run.
    """
    started = time.monotonic()  # Before torch is imported, which takes part of the budget.
    with progress_display() as observe:
        result = fm.train(
            data,
            out,
            **dict(request),
            from_model=from_model,
            device=device,
            devices=devices,
            micro_batch=micro_batch,
            checkpoint_seconds=checkpoint_seconds,
            previews=previews,
            report=report,
            tensorboard=tensorboard,
            observe=observe,
            started=started,
        )
    show(result, json)


def course(
    section: str,
    /,
    *,
    out: Path,
    model: str | None = None,
    data: str | None = None,
    image: tuple[Path, ...] = (),
    scale: Literal["quick", "full"] = "quick",
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Rebuild the figures of Berkeley CS180's "Fun with Flow Models" as one page. Repeat it to resume.

    Args:
        section: all, a part (A, B), or a section such as A3.3 or B1.2.2.
        out: Gets report.html and the trained models.
        model: Part A's. By default digits, or at full scale PixNerd.
        data: Part B's digits. By default mnist-5k, or at full scale mnist.
        image: A picture for Part A; repeat it for several.
        scale: full has the course's settings; quick takes minutes and downloads nothing.
    """
    as_given = loading == Loading(device=loading.device)
    source = model or usual_model(scale)
    with progress_display() as observe:
        result = fm.course(
            section,
            out,
            model=model if as_given else fm.load(source, **vars(loading)),
            data=data,
            image=image,
            scale=scale,
            device=loading.device,
            observe=observe,
        )
    show(result, json)


def tune(
    model: ModelSource,
    /,
    *,
    out: Path,
    steps: int = 8,
    guidance: float | None = None,
    minutes: float = 1,
    seed: int = 0,
    overwrite: Switch = False,
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Fit a solver to a model, for a smaller error in a few steps. The weights stay as they are.

    Args:
        out: The .safetensors file to write.
        steps: The number of steps to fit for.
        guidance: By default the model's.
        minutes: How long to work. More gives a smaller error.
        seed: Of the samples that it learns from.
        overwrite: Replace the file.
    """
    with progress_display() as observe:
        loaded = fm.load(model, **vars(loading))
        result = fm.tune(
            loaded,
            out,
            steps=steps,
            guidance=guidance,
            minutes=minutes,
            seed=seed,
            overwrite=overwrite,
            observe=observe,
        )
    show(result, json)


def distill(
    model: ModelSource,
    /,
    *,
    out: Path,
    steps: int = 2,
    guidance: float | None = None,
    minutes: float = 2,
    seed: int = 0,
    overwrite: Switch = False,
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Train a student that gives a model's guided samples in a few passes.

    Args:
        out: The .safetensors file to write.
        steps: From 1 to 4.
        guidance: By default the model's.
        minutes: How long to work. More gives a smaller error.
        seed: Of the samples that it learns from.
        overwrite: Replace the file.
    """
    with progress_display() as observe:
        loaded = fm.load(model, **vars(loading))
        result = fm.distill(
            loaded,
            out,
            steps=steps,
            guidance=guidance,
            minutes=minutes,
            seed=seed,
            overwrite=overwrite,
            observe=observe,
        )
    show(result, json)
