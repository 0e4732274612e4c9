"""The options of the commands that describe, score, compare and show."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Gt

from flowmatch.core.files import PathLike
from flowmatch.core.settings import Scale
from flowmatch.options.declaration import python_only
from flowmatch.options.sampling import Solving
from flowmatch.options.shared import DataReading, Names, Numbers, Observed, OnDevice, Parallel, Source

if TYPE_CHECKING:
    from flowmatch.data import Data, Picture
    from flowmatch.models import Model

    Pictures = Picture | Sequence[Picture]

PAPER_TIMES = (0.1, 0.3, 0.6, 0.9, 0.95)
COURSE_MODELS = {"quick": "digits", "full": "MCG-NJU/PixNerd-XXL-P16-T2I"}


@dataclass(frozen=True, kw_only=True)
class FeatureWeights:
    inception_weights: PathLike | None = None
    """A local copy of the weights for fid and kid."""
    dinov2_weights: PathLike | None = None
    """A local copy of the folder facebook/dinov2-small."""


@dataclass(frozen=True)
class Info(DataReading, Observed):
    """Describe a model, or count a data set's images, classes, sizes and problem files."""

    source: Model | Data
    """A model or a data set."""


@dataclass(frozen=True)
class Evaluate(Solving, DataReading, FeatureWeights, OnDevice, Parallel):
    """Score a model, or a folder of images, against real images."""

    model: Model | Data
    """A run folder, a model file, digits, a Hub repository, or images that a model made."""
    data: Data
    """The real images, in any form that `train` takes."""
    _: KW_ONLY
    metric: Names = "psnr"
    """One or more of psnr (the default), fid, kid, fd-dinov2, precision-dinov2 and recall-dinov2; residual
    for Fourier data, and excess for Gaussian data."""
    count: int | None = None
    """For psnr, the first so many images of each split; by default a fixed random 1,000. For a feature
    distance, the number of samples; by default 50,000, or all of a folder."""
    at: Numbers | None = None
    """A time to denoise from, or several. By default the paper's: 0.1, 0.3, 0.6, 0.9 and 0.95."""
    split: Names | None = None
    """For psnr: test (the default), train or both. Feature distances are to the training split, unless they
    alone are measured and this names the other."""
    reference_count: int | None = None
    """Compare samples with only the first so many training images."""


@dataclass(frozen=True)
class Study(FeatureWeights, Observed):
    """Compare weightings, parameterizations or networks. Repeat the command to resume it."""

    name: Source
    """A TOML file, or weighting, parameterization, grid, resolution, patch-size, manifold, data-size,
    gaussian or choose."""
    out: PathLike
    """The study's folder."""
    _: KW_ONLY
    data: Source | None = None
    """Replaces the study's data."""
    scale: Scale = "quick"
    """full is the file as written, which for a built-in study is the paper's setting; quick takes minutes."""
    seeds: int | None = None
    """How many runs of each setting. Two or more give intervals."""
    metric: Names = ()
    """One or more to measure as well as the study's own."""
    minutes: float | None = None
    """For choose, the training time that its recommendation is for."""
    device: str | None = None
    """By default every GPU, or else every core. With Slurm, the device of the jobs."""
    workers: Annotated[int | None, Gt(0)] = None
    """The most cells to run at once."""
    slurm: bool = False
    """Run the cells as a Slurm job array."""
    slurm_options: Names = ()
    """For sbatch, each as NAME=VALUE, such as partition=gpu or gres=gpu:1."""
    wait: bool = True
    """Wait for Slurm's jobs. Otherwise the report holds the cells that are finished."""
    dry_run: bool = False
    """Check the study and estimate its time, but run and write nothing."""


@dataclass(frozen=True)
class Course(OnDevice, Observed):
    """Rebuild the figures of Berkeley CS180's "Fun with Flow Models" as one page. Repeat it to resume."""

    section: str
    """all, a part (A, B), or a section such as A3.3 or B1.2.2."""
    out: PathLike
    """The folder that gets report.html and the trained models."""
    _: KW_ONLY
    model: Model | Source | None = None
    """Part A's model. By default digits, or at full scale PixNerd."""
    data: Source | None = None
    """Part B's digits. By default mnist-5k, or at full scale mnist."""
    image: Pictures = ()
    """One or more pictures for Part A, in place of the bundled photos and drawings."""
    scale: Scale = "quick"
    """full has the course's settings; quick takes minutes and downloads nothing."""


@dataclass(frozen=True)
class App:
    """Open the studio in a browser: generate, denoise, edit, make illusions, train and read studies."""

    model: Model | Source = "digits"
    """The model to begin with."""
    _: KW_ONLY
    out: PathLike = "runs/studio"
    """Keeps the uploads, and the models that are trained."""
    studies: PathLike = "."
    """Where to look for finished studies, up to two levels down."""
    port: int | None = None
    """By default the first free one from 7860."""
    host: str = "127.0.0.1"
    """Any other address needs a password, in the variable FLOWMATCH_PASSWORD."""
    password: str | None = python_only(None)
    """By default the variable FLOWMATCH_PASSWORD, if that is set."""
    browser: bool = True
    """Open the page in the default browser."""
    loading: Mapping[str, Any] | None = python_only(None)
    """Options of `load` for the model. Their device is used for everything."""
