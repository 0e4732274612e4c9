"""`flowmatch denoise`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowmatch.commands.image_folder import ImageFolder
from flowmatch.commands.inputs import as_image, number_list, require_images
from flowmatch.commands.loading import as_model
from flowmatch.commands.signatures import Returns
from flowmatch.core.devices import rows_per_batch
from flowmatch.core.errors import DivergedError, UserError
from flowmatch.core.events import Observer, ignore, renamed
from flowmatch.core.fields import Condition, State, estimate, interpolate
from flowmatch.core.files import PathLike, user_path
from flowmatch.core.notebook import showing
from flowmatch.core.randomness import seeded_noise
from flowmatch.data import Picture, read_image
from flowmatch.editing.denoising import best_blur, tiled_estimate, time_of
from flowmatch.editing.edits import renoising
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.reports.denoising_plates import Denoised, Level
from flowmatch.reports.inline import pictured
from flowmatch.reports.plates import Plate, Row, Tile
from flowmatch.sampling.sampler import Sampler

COURSE_TIMES = (0.25, 0.5, 0.75)

_SHOWN_STATES = 5


@dataclass(frozen=True)
class WrittenDenoising:
    psnr: dict[str, dict[str, float]] | None
    """In dB, by method and time. A photo that was noisy already has nothing to be compared with."""
    images: Path
    sheet: Path
    updates: Path | None = None
    trajectory: Path | None = None
    denoised: Denoised | None = field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str:
        return pictured(self.sheet)


@Returns[Denoised | Any, WrittenDenoising]()  # With `noise_level`, it is a tensor.
def denoise(
    model: Model | PathLike,
    image: Picture,
    prompt: Condition = None,
    *,
    at: float | Sequence[float] | None = None,
    noise_level: float | None = None,
    seed: int = 0,
    steps: int = 50,
    out: PathLike | None = None,
    overwrite: bool = False,
    observe: Observer = ignore,
) -> Denoised | Tensor | WrittenDenoising:
    """Add noise to `image`, and take it out by a blur, by one step of the model and by many.

    Returns every image and its PSNR; with `out`, the PSNR and where the files are.

    Args:
        prompt: What the image shows. There is no guidance.
        at: The times to noise it to, all with the same noise. By default 0.25, 0.5 and 0.75.
        noise_level: Says that `image` is noisy already, with this deviation where black to white is 1. It
            is then cleaned in one step at its own size, and the result is a tensor (C, H, W).
        steps: Euler steps from 0 to 1, of which those after each time are taken.
    """
    model = as_model(model)
    require_images(model)
    if model.only_time is None:
        model.require_flow()
    model.labels([prompt])
    folder = None if out is None else ImageFolder(user_path(out), overwrite, [image])
    recipe = {"model": model.name, "prompt": prompt, "seed": seed}
    if noise_level is not None:
        if at is not None:
            raise UserError("--noise-level says how noisy the image is, so leave out --at.")
        noisy = read_image(image)
        cleaned = _cleaned(model, noisy, prompt, noise_level, seed, observe)
        if folder is None:
            return showing(cleaned)
        folder.add(cleaned, recipe | {"noise_level": noise_level})
        plate = Plate([Row("", [Tile(noisy, "input"), Tile(cleaned, "cleaned")])])
        return WrittenDenoising(None, folder.images, folder.write_sheet(plate))

    usual = COURSE_TIMES if model.only_time is None else model.only_time
    times = number_list(usual if at is None else at)
    if not (times and all(model.span[0] <= t < 1 for t in times)):
        raise UserError(
            f"This model denoises from times of at least {model.span[0]:.2g} and below 1, not {at}."
        )
    x1, sampler = (
        as_image(image, model.shape, model.fit),
        Sampler.checked({"solver": "euler", "steps": steps}),
    )
    result = Denoised(x1, [_level(model, x1, prompt, t, sampler, seed, observe) for t in times])
    if folder is None:
        return result
    for level in result.levels:
        method, best = list(level.estimates.items())[-1]
        folder.add(best, recipe | {"t": level.t, "method": method, "steps": steps})
    folder.write_grid(len(times))
    trajectory = (
        folder.write_sheet(result.trajectories, "trajectory.png") if model.only_time is None else None
    )
    updates = folder.write_sheet(result.updates, "updates.png")
    return WrittenDenoising(
        result.psnr, folder.images, folder.write_sheet(result.comparison), updates, trajectory, result
    )


def _level(
    model: Model, x1: Tensor, prompt: Condition, t: float, sampler: Sampler, seed: int, observe: Observer
) -> Level:
    x = interpolate(seeded_noise(seed, [0], model.shape)[0], x1, t)
    blurred, sigma = best_blur(x, t, x1) if t else (None, None)
    one_step = _finite(estimate(x, t, model.field(prompt)(x[None], t)[0]), t)
    path: list[State] = []
    if model.only_time is None:
        generation = Generation(
            replace(model, pixels=False), [prompt], 1, sampler, seed, technique=renoising(x1, t)
        )
        stride = math.ceil(sampler.steps * (1 - t) / _SHOWN_STATES)
        frames = generation.frames(renamed(observe, f"Denoising from {t:g}"), traced=1)
        states = (
            frame.state
            for frame in frames
            if frame.state.t == 1 or (frame.step % stride == 0 and frame.step < stride * _SHOWN_STATES)
        )
        path = [State(state.x[0], state.t, state.estimate[0]) for state in states]
    return Level(t, x, blurred, sigma, one_step, path)


def _cleaned(
    model: Model, noisy: Tensor, prompt: Condition, level: float, seed: int, observe: Observer
) -> Tensor:
    """Resizing would change the noise, so the model sees the photo in tiles."""
    if not 0 < level <= 2:
        raise UserError(
            f"The noise level is a deviation where black to white is 1, not {level:g}. "
            "Divide 8-bit levels by 255."
        )
    if len(noisy) > model.shape[0]:
        return torch.cat([_cleaned(model, each, prompt, level, seed, observe) for each in noisy.split(1)])
    # Saving clipped the noise at black and white, and a flat patch of either would pass for no noise at all.
    lost = 2 * level * seeded_noise(seed, [1], noisy.shape)[0].abs()
    noisy = torch.where(noisy.abs() == 1, noisy * (1 + lost), noisy)
    if len(noisy) < model.shape[0]:
        # Noise that cancels in the mean makes the channels' noise independent, as the model expects.
        colour = 2 * level * 3**0.5 * seeded_noise(seed, [0], (3, *noisy.shape[1:]))[0]
        coloured = noisy + colour - colour.mean(0)
        return _cleaned(model, coloured, prompt, min(level * 3**0.5, 2), seed, observe).mean(0, keepdim=True)
    t, tile = time_of(level), (model.shape[1], model.shape[2])
    cleaned = tiled_estimate(
        model.field(prompt), t * noisy, t, tile, rows_per_batch(tile, model.device), observe
    )
    return _finite(cleaned, t).clamp(-1, 1)


def _finite(image: Tensor, t: float) -> Tensor:
    if not image.isfinite().all():
        raise DivergedError(
            f"The model's estimate at t = {t:g} is not finite. Check its weights, or try a later time."
        )
    return image
