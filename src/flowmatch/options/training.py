"""The options of the commands that make models."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Gt, Interval

from flowmatch.core.files import PathLike
from flowmatch.core.settings import Fit, Precision
from flowmatch.options.declaration import python_only
from flowmatch.options.shared import Choice, DataReading, Observed, OnDevice, Parallel, Size, Source

if TYPE_CHECKING:
    from flowmatch.data import Data
    from flowmatch.data.reading import Rules
    from flowmatch.models import Model


@dataclass(frozen=True, kw_only=True)
class Training(DataReading):
    """The options that decide a run's result. They are stored with it, and a study file may set them."""

    minutes: Annotated[float | None, Interval(gt=0, le=1e6)] = None
    """Wall-clock time for the whole command. The default is 5, or a course recipe's epochs."""
    steps: Annotated[int | None, Interval(gt=0, le=10**9)] = None
    """The number of updates, in place of minutes. Nothing then depends on a clock."""
    size: Size | None = None
    """Image size, as 64 or HxW. By default small images keep theirs, and the budget sizes photos."""
    fit: Fit | None = None
    """Crop the centre of each picture, or pad it to keep all of it."""
    grey: bool = False
    """Convert colour images to grey."""
    limit: Annotated[int | None, Gt(0)] = None
    """Train on only this many of the images."""
    mirror: bool = False
    """Flip half the images left to right. Not for digits or text."""
    seed: Annotated[int, Interval(ge=0)] = 0
    """Decides the initial weights, the data order and all noise."""
    autoencoder: Source | None = None
    """Train on this autoencoder's latents: bundled, a Hub id or a folder; or none, to train on pixels. By
    default large colour photos use the bundled one."""
    recipe: str = "fast"
    """fast; plain, for Adam at a constant rate with no further tricks; or the course's course-denoiser,
    course-pure-noise, course-time, course-class or course-class-constant."""
    network: Choice | None = None
    """compact, unet, unet:torchcfm, unet:ho, vit:PATCH, mlp, course-class[:WIDTH] and its kin, or your own as
    package.module:name."""
    parameters: str | int | None = None
    """The size of a built-in network, such as 500k or 2M. By default the budget decides."""
    parameterization: str | None = None
    """What the network predicts: bounded, preconditioned, clean, velocity or noise."""
    weighting: Choice | None = None
    """The loss weight: velocity (the default), noise, clean, power:3, or package.module:name."""
    times: Choice | None = None
    """Training times: uniform, logit-normal:MEAN,STD, shifted:SHIFT, fixed:T, or package.module:name. By
    default uniform on pixels, and logit-normal on latents."""
    pairing: Literal["independent", "ot"] = "independent"
    """Pair noise with images independently, or by minibatch optimal transport."""
    class_dropout: Annotated[float, Interval(ge=0, lt=1)] = 0.1
    """The share of images that are trained without their class, which guidance needs."""
    batch_size: Annotated[int | None, Interval(gt=0, le=65_536)] = None
    """Images per update."""
    learning_rate: Annotated[float | None, Gt(0)] = None
    """The peak learning rate."""
    snapshots: Annotated[int | None, Interval(gt=1, le=1000)] = None
    """Keep the model in stages/ this many times, at equal intervals."""
    precision: Precision | None = None
    """The precision that the network computes in. By default bfloat16 where it is native."""


@dataclass(frozen=True)
class Train(Training, OnDevice, Parallel):
    """Train a model. Repeat the command to resume it."""

    data: Data
    """A folder or archive of images, idx, Parquet or NumPy files, a Hub dataset id, or one of mnist, cifar10,
    celeba, mnist-5k and fourier:M. In Python also a tensor, an array, a list or a Dataset."""
    out: PathLike
    """The run folder: new, empty, or that of the run to resume."""
    _: KW_ONLY
    from_model: Source | None = None
    """A model to fine-tune. Its network is kept, and by default its size; classes are matched by name."""
    micro_batch: Annotated[int | None, Gt(0)] = None
    """The most images in one pass; gradients accumulate over the rest. By default, what fits."""
    checkpoint_seconds: float = 30
    """The time between checkpoints."""
    previews: bool = True
    """Write samples and log the held-out loss as training goes."""
    report: bool = True
    """Write report.html at the end."""
    tensorboard: bool = False
    """Also log to the folder tensorboard/ in the run."""
    rules: Rules = python_only(2)
    """The version of the rules by which a new run reads its data. A stored study gives its own."""
    started: float | None = python_only(None)
    """When the minutes began to count, on `time.monotonic`. By default, now."""


@dataclass(frozen=True)
class Demo(OnDevice, Observed):
    """Train on the 5,000 bundled digits, then draw each digit and two illusions. Nothing is downloaded."""

    out: PathLike = "runs/demo"
    """The run folder."""
    _: KW_ONLY
    minutes: Annotated[float, Gt(0)] = 2
    """How long to train."""


@dataclass(frozen=True)
class Tune(Observed):
    """Fit a solver to a model, for a smaller error in a few steps. Repeat the command to resume it."""

    model: Model | Source
    """A run folder, a model file, digits, or a Hub repository by id or folder."""
    out: PathLike
    """The .safetensors file to write."""
    _: KW_ONLY
    steps: Annotated[int, Interval(ge=1, le=50)] = 8
    """The number of steps to fit for."""
    minutes: Annotated[float, Gt(0)] = 1
    """How long to work. More gives a smaller error."""
    guidance: float | None = None
    """The guidance to fit for. By default the model's."""
    seed: int = 0
    """The seed of the samples that it learns from."""
    overwrite: bool = False
    """Replace the file."""


@dataclass(frozen=True, kw_only=True)
class Distill(Tune):
    """Train a student that gives a model's guided samples in a few passes. Repeat it to resume."""

    steps: Annotated[int, Interval(ge=1, le=4)] = 2
    """The student's number of passes, from 1 to 4."""
    minutes: Annotated[float, Gt(0)] = 2
    """How long to work. More gives a smaller error."""
