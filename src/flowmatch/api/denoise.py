"""`flowmatch denoise`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from flowmatch.api.arguments import as_image, image_folder, image_model, number_list
from flowmatch.api.command import Returns, command
from flowmatch.core.errors import UserError, option
from flowmatch.core.notebook import showing
from flowmatch.data import read_image
from flowmatch.editing.denoising import clean_photo, denoise_from
from flowmatch.options.sampling import Denoise
from flowmatch.outputs.denoised import Denoised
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
    model, prompt, seed, observe = image_model(options.model), options.prompt, options.seed, options.observe
    usual = model.card.role.denoising_times(COURSE_TIMES)
    model.conditioning.labels([prompt])
    folder = image_folder(options, options.image)
    recipe = {"model": model.name, "prompt": prompt, "seed": seed}
    if options.noise_level is not None:
        if options.at is not None:
            raise UserError(
                f"{option('noise_level')} says how noisy the image is, so leave out {option('at')}."
            )
        noisy = read_image(options.image)
        cleaned = clean_photo(model, noisy, prompt, options.noise_level, seed, observe)
        if folder is None:
            return showing(cleaned)
        folder.add(cleaned, recipe | {"noise_level": options.noise_level})
        sheet = Sheet([Row("", [Tile(noisy, "input"), Tile(cleaned, "cleaned")])])
        return WrittenDenoising(None, folder.images, folder.write_sheet(sheet))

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
