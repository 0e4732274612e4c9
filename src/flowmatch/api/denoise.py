"""`flowmatch denoise`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from flowmatch.api.arguments import as_image, image_folder, image_model, number_list
from flowmatch.api.command import Returns, command
from flowmatch.core.errors import UserError
from flowmatch.core.notebook import showing
from flowmatch.data import read_image, read_original
from flowmatch.editing.denoising import clean_photo, denoise_from
from flowmatch.models import Model
from flowmatch.options.declaration import refuse_given
from flowmatch.options.sampling import Denoise
from flowmatch.options.shared import Numbers
from flowmatch.outputs.denoised import Denoised
from flowmatch.outputs.image_folder import ImageFolder
from flowmatch.outputs.pages import Displayed
from flowmatch.outputs.sheets import Row, Sheet, Tile
from flowmatch.sampling.sampler import Sampler

COURSE_TIMES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class WrittenDenoising(Displayed):
    psnr: dict[str, dict[str, float]] | None
    """In dB, by method and time. A photo that was noisy already has nothing to be compared with."""
    images: Path
    sheet: Path
    updates: Path | None = None
    trajectory: Path | None = None
    denoised: Denoised | None = field(default=None, repr=False, compare=False)


@Returns[Denoised | Any, WrittenDenoising]()  # With `noise_level`, it is a tensor.
@command(Denoise)
def denoise(options: Denoise) -> Denoised | Tensor | WrittenDenoising:
    """Returns each image and its PSNR, or with `noise_level` a tensor (C, H, W); with `out`, the files."""
    model = image_model(options.model, options.observe)
    usual = model.card.role.denoising_times(COURSE_TIMES)
    model.conditioning.labels([options.prompt])
    recipe = {"model": model.name, "prompt": options.prompt, "seed": options.seed}
    with image_folder(options, model, options.image) as folder:
        if options.noise_level is None:
            return _compare(model, usual, options, folder, recipe)
        refuse_given(options, ["at", "steps"], "on an image that is noisy already")
        card = model.card
        channels = None if card.shape[0] in (1, 3) else card.shape[0]
        noisy = read_image(options.image, channels=channels, pixel_format=card.pixel_format)
        cleaned = clean_photo(
            model, noisy, options.prompt, options.noise_level, options.seed, options.observe
        )
        if folder is None:
            return showing(cleaned, card.pixel_format.alpha)
        _, stored_as = read_original(options.image, pixel_format=card.pixel_format)
        folder.add(
            cleaned,
            recipe | {"noise_level": options.noise_level},
            pixel_format=stored_as.updated({"alpha": card.pixel_format.alpha}),
        )
        sheet = Sheet([Row("", [Tile(noisy, "input"), Tile(cleaned, "cleaned")])])
        return WrittenDenoising(None, folder.images, folder.write_sheet(sheet))


def _compare(
    model: Model, usual: Numbers, options: Denoise, folder: ImageFolder | None, recipe: dict[str, Any]
) -> Denoised | WrittenDenoising:
    prompt, seed, observe = options.prompt, options.seed, options.observe
    times = number_list(usual if options.at is None else options.at)
    if not (times and all(model.span[0] <= t < 1 for t in times)):
        raise UserError(
            f"This model denoises from times of at least {model.span[0]:.2g} and below 1, not {options.at}."
        )
    x1, sampler = as_image(options.image, model), Sampler.checked({"solver": "euler", "steps": options.steps})
    result = Denoised(x1, [denoise_from(model, x1, prompt, t, sampler, seed, observe) for t in times])
    if folder is None:
        return result
    for level in result.levels:
        method, best = list(level.estimates.items())[-1]
        folder.add(best, recipe | {"t": level.t, "method": method, "steps": options.steps})
    folder.write_grid(len(times))
    trajectory = (
        folder.write_sheet(result.trajectories, "trajectory.png") if model.card.role.can_sample else None
    )
    updates = folder.write_sheet(result.updates, "updates.png")
    return WrittenDenoising(
        result.psnr, folder.images, folder.write_sheet(result.comparison), updates, trajectory, result
    )
