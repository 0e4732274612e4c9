"""The options of the commands that make images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Gt

from flowmatch.core.files import PathLike
from flowmatch.options.declaration import python_only
from flowmatch.options.shared import Numbers, Observed, Parallel, Source

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

    from flowmatch.core.fields import Condition
    from flowmatch.data import Picture
    from flowmatch.models import Model

    Prompts = Condition | Sequence[Condition]
    Views = PathLike | ndarray | Tensor | Sequence[PathLike | ndarray | Tensor]


@dataclass(frozen=True, kw_only=True)
class Solving:
    """Those that are None take the model's defaults."""

    seed: int = 0
    """Image i of a seed always starts from the same noise."""
    steps: int | None = None
    """The number of solver steps from noise to image."""
    solver: str | None = None
    """Such as euler, heun, ab2 or dopri5."""
    guidance: float | None = None
    """The s in v_u + s (v_c - v_u). 1 is unguided; higher follows the prompt more closely."""
    batch_size: Annotated[int | None, Gt(0)] = None
    """Images per pass. Lower it to save memory."""


@dataclass(frozen=True, kw_only=True)
class Sampling(Solving):
    shift: float | None = None
    """Above 1, steps are shorter near the noise."""
    negative_prompt: Condition = None
    """What to steer away from. It takes the place of "no class" in v_u."""


@dataclass(frozen=True)
class ImageCommand(Observed):
    model: Model | Source
    """A run folder, a model file, digits, or a Hub repository by id or folder."""
    _: KW_ONLY
    out: PathLike | None = None
    """The folder that gets images/ and the sheets. In Python, leave it out to get tensors."""
    overwrite: bool = False
    """Replace earlier results in the folder."""


@dataclass(frozen=True)
class Sample(ImageCommand, Sampling, Parallel):
    """Generate images. Settings that you leave out take the model's defaults."""

    prompt: Prompts = None
    """A class name or a text. Several take turns. By default all classes do; in Python, [None] is none."""
    _: KW_ONLY
    count: Annotated[int | None, Gt(0)] = None
    """The total. By default about 16, in whole turns of the prompts; for PixNerd, one for each."""
    noise: Tensor | ndarray | None = python_only(None)
    """Your own starting points (count, *model.state_shape), in place of those of the seed."""
    guidance_interval: tuple[float, float] | None = None
    """The two times between which guidance acts."""
    class_folders: bool = False
    """Put each image in images/CLASS/, as torchvision's ImageFolder expects."""
    animate: bool = False
    """Also write trajectory.gif: the first images on their way, each beside its running estimate."""


@dataclass(frozen=True)
class Denoise(ImageCommand):
    """Noise an image, and compare a blur, one step and many at cleaning it; or clean a noisy photo."""

    image: Picture
    """A picture file; in Python also a Pillow image, an array or a tensor."""
    prompt: Condition = None
    """What the image shows. There is no guidance."""
    _: KW_ONLY
    at: Numbers | None = None
    """A time to noise it to, or several, all with the same noise. By default 0.25, 0.5 and 0.75."""
    noise_level: float | None = None
    """The image is noisy already, with this deviation where black to white is 1. It is then cleaned in one
    step, at its own size."""
    seed: int = 0
    """The seed of the noise."""
    steps: int = 50
    """Euler steps from 0 to 1, of which those after each time are taken."""


@dataclass(frozen=True)
class Edit(ImageCommand, Sampling):
    """Redraw a photo or a drawing, or the white part of a mask."""

    image: Picture
    """A picture file; in Python also a Pillow image, an array or a tensor."""
    prompt: Prompts = None
    """What to turn it into. Several take turns."""
    _: KW_ONLY
    start: Numbers | None = None
    """The time to noise it back to, from 0, which ignores the image, to 1, which keeps it; or several. By
    default a sweep of seven, or 0 with a mask or inversion."""
    mask: Picture | None = None
    """White in it is regenerated, and pasted into the full-size image."""
    invert: bool = False
    """Go back by the model's own flow and not by fresh noise, which keeps the layout."""
    source_prompt: Condition = None
    """For inversion, what the image shows. The same prompt gives the image back."""
    count: Annotated[int | None, Gt(0)] = None
    """Results for each start. By default one for each prompt."""


@dataclass(frozen=True, kw_only=True)
class Searching(Sampling):
    count: Annotated[int | None, Gt(0)] = None
    """The number of candidates. By default 16; for PixNerd and latent models, 4."""
    tries: Annotated[int | None, Gt(0)] = None
    """Each candidate is the best of this many samples. By default 8; for PixNerd and latent models, 1."""
    judge: Callable[[Tensor, Condition], Tensor] | None = python_only(None)
    """`(images, prompt) -> scores (B,)`, higher where an image shows the prompt more clearly. By default the
    model's own denoising error judges."""


@dataclass(frozen=True)
class Anagram(ImageCommand, Searching):
    """Make images that show something else when turned or rearranged, and rank them."""

    prompt: Prompts
    """Two or more, one for each view."""
    _: KW_ONLY
    view: Views | None = None
    """One for each prompt after the first, or for every prompt: a name such as rotate_180 (the default),
    rotate_cw, flip, negate, skew or jigsaw; or a permutation of the pixels in a .npy, .txt or .csv file."""


@dataclass(frozen=True)
class Hybrid(ImageCommand, Searching):
    """Make images that show something else from afar, in grey or in motion, and rank them."""

    prompt: Prompts = None
    """Two or three: from far to near, for grey and then colour, or for moving and then still."""
    _: KW_ONLY
    split: str | None = None
    """frequency (the default, for two or three prompts), color or motion."""
    sigma: Numbers = ()
    """The width of each blur, or the length of the motion, in pixels. By default it scales with the image."""
    image: Picture | None = None
    """A picture that gives one component. The rest is generated, for at most one prompt."""
    keep: str | None = None
    """That component: low or high frequencies, or gray to colour the picture."""
