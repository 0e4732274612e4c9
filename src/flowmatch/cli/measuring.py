"""The commands that describe, score and compare."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import flowmatch as fm
from flowmatch.cli.display import progress_display, show
from flowmatch.cli.options import (
    BatchSize,
    DataSource,
    Devices,
    Dinov2Weights,
    InceptionWeights,
    Json,
    Loading,
    ModelSource,
    Switch,
    ValueRange,
)
from flowmatch.cli.teams import team_if_launched
from flowmatch.core.errors import UserError
from flowmatch.studies.catalogue import study_text


def evaluate(
    model: ModelSource,
    data: DataSource,
    /,
    *,
    metric: tuple[str, ...] = ("psnr",),
    count: int | None = None,
    at: list[float] | None = None,
    split: tuple[str, ...] = ("test",),
    reference_count: int | None = None,
    steps: int | None = None,
    solver: str | None = None,
    guidance: float | None = None,
    inception_weights: InceptionWeights = None,
    dinov2_weights: Dinov2Weights = None,
    classes: bool = True,
    value_range: ValueRange = None,
    seed: int = 0,
    batch_size: BatchSize = None,
    devices: Devices = 1,
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Score a model, or a folder of images, against real images.

    Args:
        metric: psnr, fid, kid, fd-dinov2, precision-dinov2, recall-dinov2, residual or excess; repeat it.
        count: For psnr, the first images of each split, by default a fixed random 1,000. For a feature
            distance, the number of samples, by default 50,000.
        reference_count: Compare samples with only the first so many training images.
        steps: Of the solver that makes the samples.
        solver: That makes the samples.
        guidance: Of the samples.
        at: A time to denoise from; repeat it for several. By default 0.1, 0.3, 0.6, 0.9 and 0.95.
        split: test or train; repeat it for both.
        classes: Tell the model each image's class.
        seed: Of the noise.
    """
    as_given = loading == Loading(device=loading.device)  # It may then be a folder of images.
    with team_if_launched(loading.device), progress_display() as observe:
        result = fm.evaluate(
            model if as_given else fm.load(model, **vars(loading)),
            data,
            metric=metric,
            count=count,
            at=at,
            split=split,
            reference_count=reference_count,
            steps=steps,
            solver=solver,
            guidance=guidance,
            inception_weights=inception_weights,
            dinov2_weights=dinov2_weights,
            device=loading.device,
            classes=classes,
            value_range=value_range,
            seed=seed,
            batch_size=batch_size,
            devices=devices,
            observe=observe,
        )
    show(result, json)


def study(
    name: str,
    /,
    *,
    out: Path | None = None,
    data: str | None = None,
    scale: Literal["quick", "full"] = "quick",
    seeds: int | None = None,
    metric: tuple[str, ...] = (),
    minutes: float | None = None,
    inception_weights: InceptionWeights = None,
    dinov2_weights: Dinov2Weights = None,
    device: Annotated[str | None, Parameter(help="By default every GPU, or else every core.")] = None,
    workers: int | None = None,
    slurm: Switch = False,
    slurm_option: tuple[str, ...] = (),
    wait: bool = True,
    dry_run: Switch = False,
    print_file: Annotated[bool, Parameter(name="--print", negative=())] = False,
    json: Json = False,
) -> None:
    """Compare weightings, parameterizations or networks. Repeat the command to resume it.

    Args:
        name: A TOML file, or weighting, parameterization, grid, resolution, patch-size, manifold,
            data-size, gaussian or choose.
        out: The study's folder.
        data: Replaces the study's data.
        scale: full is the paper's setting; quick takes minutes.
        seeds: How many runs of each setting. Two or more give intervals.
        metric: Measure this as well as the study's own; repeat it for several.
        minutes: For choose, the training time that its recommendation is for.
        workers: The most cells to run at once.
        slurm: Run the cells as a Slurm job array.
        slurm_option: For sbatch, as NAME=VALUE, such as partition=gpu or gres=gpu:1; repeat it.
        wait: With --slurm, wait for the cells. Otherwise report those that are finished.
        dry_run: Check the study and estimate its time, but do not run it.
        print_file: Print the study's file, to edit a copy.
    """
    if print_file:
        print(study_text(name), end="")
        return
    if out is None:
        raise UserError("Give --out a folder for the study, or add --print to see its file.")
    with progress_display() as observe:
        result = fm.study(
            name,
            out,
            data=data,
            scale=scale,
            seeds=seeds,
            metric=metric,
            minutes=minutes,
            inception_weights=inception_weights,
            dinov2_weights=dinov2_weights,
            device=device,
            workers=workers,
            slurm=slurm,
            slurm_options=slurm_option,
            wait=wait,
            dry_run=dry_run,
            observe=observe,
        )
    show(result, json)


def info(source: str, /, *, classes: bool = True, value_range: ValueRange = None, json: Json = False) -> None:
    """Describe a model, or count a data set's images, classes, sizes and problem files.

    Args:
        source: A model or a data set.
        classes: Whether to use the data's classes.
    """
    with progress_display() as observe:
        result = fm.info(source, classes=classes, value_range=value_range, observe=observe)
    show(result, json)
