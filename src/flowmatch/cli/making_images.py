"""The commands that make images."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import flowmatch as fm
from flowmatch.cli.display import progress_display, show
from flowmatch.cli.options import Devices, Json, Loading, ModelSource, Overwrite, Sampling, Switch
from flowmatch.cli.teams import team_if_launched

Tries = Annotated[
    int | None, Parameter(help="Each candidate is the best of this many samples. By default 8; for text, 1.")
]
Candidates = Annotated[int | None, Parameter(help="Of candidates. By default 16; for text, 4.")]


def sample(
    model: ModelSource,
    /,
    *,
    out: Path,
    prompt: list[str] | None = None,
    count: int | None = None,
    guidance_interval: tuple[float, float] | None = None,
    animate: Switch = False,
    devices: Devices = 1,
    overwrite: Overwrite = False,
    sampling: Sampling = Sampling(),
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Generate images. Settings that you leave out take the model's defaults.

    Args:
        out: Gets images/ and grid.png.
        prompt: A class name or a text; repeat it for several, which take turns. By default all classes do.
        count: The total number of images.
        guidance_interval: The two times between which guidance acts.
        animate: Also write trajectory.gif.
    """
    with team_if_launched(loading.device), progress_display() as observe:
        result = fm.sample(
            fm.load(model, **vars(loading)),
            prompt,
            count=count,
            guidance_interval=guidance_interval,
            **vars(sampling),
            out=out,
            overwrite=overwrite,
            animate=animate,
            devices=devices,
            observe=observe,
        )
    show(result, json)


def denoise(
    model: ModelSource,
    image: Path,
    /,
    *,
    out: Path,
    prompt: str | None = None,
    at: list[float] | None = None,
    noise_level: float | None = None,
    seed: int = 0,
    steps: int = 50,
    overwrite: Overwrite = False,
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Noise an image, and compare a blur, one step and many at cleaning it; or clean a noisy photo.

    Args:
        image: A picture file.
        out: Gets images/ and the sheets.
        prompt: What the image shows.
        at: A time to noise it to; repeat it for several. By default 0.25, 0.5 and 0.75.
        noise_level: The image is noisy already, with this deviation where black to white is 1.
        seed: Of the noise.
        steps: Euler steps from 0 to 1, of which those after each time are taken.
    """
    with progress_display() as observe:
        result = fm.denoise(
            fm.load(model, **vars(loading)),
            image,
            prompt,
            at=at,
            noise_level=noise_level,
            seed=seed,
            steps=steps,
            out=out,
            overwrite=overwrite,
            observe=observe,
        )
    show(result, json)


def edit(
    model: ModelSource,
    image: Path,
    /,
    *,
    out: Path,
    prompt: list[str] | None = None,
    start: list[float] | None = None,
    mask: Path | None = None,
    invert: Switch = False,
    source_prompt: str | None = None,
    count: int | None = None,
    overwrite: Overwrite = False,
    sampling: Sampling = Sampling(),
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Redraw a photo or a drawing, or the white part of a mask.

    Args:
        image: A picture file.
        out: Gets images/, grid.png and sheet.png.
        prompt: What to turn it into; repeat it for several, which take turns.
        start: From 0, which ignores the image, to 1, which keeps it; repeat it for several. By default a
            sweep, or 0 with --mask or --invert.
        mask: White in it is regenerated, and pasted into the full-size image.
        invert: Go back by the model's own flow and not by fresh noise, which keeps the layout.
        source_prompt: With --invert, what the image shows.
        count: Results for each start. By default one for each prompt.
    """
    with progress_display() as observe:
        result = fm.edit(
            fm.load(model, **vars(loading)),
            image,
            prompt,
            start=start,
            mask=mask,
            invert=invert,
            source_prompt=source_prompt,
            count=count,
            **vars(sampling),
            out=out,
            overwrite=overwrite,
            observe=observe,
        )
    show(result, json)


def anagram(
    model: ModelSource,
    /,
    *,
    prompt: list[str],
    out: Path,
    view: list[str] | None = None,
    count: Candidates = None,
    tries: Tries = None,
    overwrite: Overwrite = False,
    sampling: Sampling = Sampling(),
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Make images that show something else when turned or rearranged, and rank them.

    Args:
        prompt: Repeat it for each view.
        out: Gets images/, sheet.png and animation.gif.
        view: For each prompt after the first: a name such as rotate_180 (the default), rotate_cw, flip,
            negate, skew or jigsaw; or a permutation of the pixels in a .npy, .txt or .csv file.
    """
    with progress_display() as observe:
        result = fm.anagram(
            fm.load(model, **vars(loading)),
            prompt,
            view=view,
            count=count,
            tries=tries,
            **vars(sampling),
            out=out,
            overwrite=overwrite,
            observe=observe,
        )
    show(result, json)


def hybrid(
    model: ModelSource,
    /,
    *,
    out: Path,
    prompt: list[str] | None = None,
    split: str | None = None,
    sigma: tuple[float, ...] = (),
    image: Path | None = None,
    keep: str | None = None,
    count: Candidates = None,
    tries: Tries = None,
    overwrite: Overwrite = False,
    sampling: Sampling = Sampling(),
    loading: Loading = Loading(),
    json: Json = False,
) -> None:
    """Make images that show something else from afar, in grey or in motion, and rank them.

    Args:
        out: Gets images/, sheet.png and animation.gif.
        prompt: Repeat it: from far to near, for grey then colour, or for moving then still.
        split: frequency (the default, for two or three prompts), color or motion.
        sigma: Of each blur, or the length of the motion, in pixels. By default it scales with the image.
        image: A picture that gives one component.
        keep: That component: low or high frequencies, or gray to colour the picture.
    """
    with progress_display() as observe:
        result = fm.hybrid(
            fm.load(model, **vars(loading)),
            prompt,
            split=split,
            sigma=sigma,
            image=image,
            keep=keep,
            count=count,
            tries=tries,
            **vars(sampling),
            out=out,
            overwrite=overwrite,
            observe=observe,
        )
    show(result, json)
