"""Options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

Json = Annotated[bool, Parameter(negative=(), help="Print the result as one JSON object.")]
Device = Annotated[
    str | None, Parameter(help="cpu, cuda, cuda:N or mps. By default the first of CUDA, MPS and the CPU.")
]
ModelSource = Annotated[
    str, Parameter(help="A run folder, a model file, digits, or a Hub repository by id or folder.")
]
DataSource = Annotated[
    str,
    Parameter(
        help="A folder or zip of images, idx, Parquet or NumPy files, a Hub dataset id, "
        "or one of mnist, cifar10, celeba, mnist-5k and fourier:M."
    ),
]
BatchSize = Annotated[int | None, Parameter(help="Images per pass; lower it to save memory.")]
ValueRange = Annotated[
    tuple[float, float] | None, Parameter(help="The values of black and white, for data stored as floats.")
]
InceptionWeights = Annotated[Path | None, Parameter(help="A local copy of the weights for fid and kid.")]
Dinov2Weights = Annotated[
    Path | None, Parameter(name="--dinov2-weights", help="A local copy of the folder facebook/dinov2-small.")
]
Devices = Annotated[int, Parameter(help="Share the work among this many GPUs, or CPU processes.")]
Switch = Annotated[bool, Parameter(negative=())]
Overwrite = Annotated[bool, Parameter(negative=(), help="Replace earlier results in the folder.")]


@Parameter(name="*", group=Group("Loading the model", sort_key=2))
@dataclass(frozen=True)
class Loading:
    """The options of `fm.load`.

    Attributes:
        network: For a model with its own network, its factory as package.module:name.
        precision: Of the network. By default float32, or for a large one bfloat16 where that is native.
        size: For PixNerd, a size other than 512, as 256 or HxW.
        more_tokens: For PixNerd, draw --size with more or fewer patches, and not with scaled ones.
        text_encoder: For PixNerd, a folder or Hub id in place of Qwen/Qwen3-1.7B.
    """

    network: str | None = None
    device: Device = None
    precision: Literal["float32", "bfloat16"] | None = None
    size: str | None = None
    more_tokens: Switch = False
    text_encoder: str | None = None


@Parameter(name="*", group=Group("Sampling", sort_key=1))
@dataclass(frozen=True)
class Sampling:
    """Those that are left out take the model's defaults.

    Attributes:
        seed: Image i of a seed always starts from the same noise.
        steps: Of the solver, from noise to image.
        solver: Such as euler, heun, ab2 or dopri5.
        shift: Above 1, steps are shorter near the noise.
        guidance: 1 is unguided; higher follows the prompt more closely.
        negative_prompt: What to steer away from.
    """

    seed: int = 0
    steps: int | None = None
    solver: str | None = None
    shift: float | None = None
    guidance: float | None = None
    negative_prompt: str | None = None
    batch_size: BatchSize = None
