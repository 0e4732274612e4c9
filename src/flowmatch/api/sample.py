"""`flowmatch sample`."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from flowmatch.api.arguments import image_folder, image_model, launch_with_model, prompt_list
from flowmatch.api.command import Returns, command
from flowmatch.core.errors import UserError, option
from flowmatch.core.notebook import showing
from flowmatch.core.pictures import gif, sheet
from flowmatch.models import Model
from flowmatch.models.generation import Frame, Generation
from flowmatch.options.declaration import refuse_given
from flowmatch.options.sampling import Sample
from flowmatch.outputs.image_folder import ImageFolder
from flowmatch.outputs.pages import Displayed
from flowmatch.pretrained.loading import as_model
from flowmatch.runtime.group import ProcessGroup

_ANIMATED_IMAGES = 20
_ANIMATED_STEPS = 50


@dataclass(frozen=True)
class WrittenSamples(Displayed):
    count: int
    evaluations: int
    """Of the guided field, per image. For an adaptive solver, the most that any batch took."""
    images: Path
    grid: Path
    animation: Path | None


@Returns[Tensor, WrittenSamples]()
@command(Sample)
def sample(options: Sample) -> Tensor | WrittenSamples:
    """Returns a CPU tensor (count, *model.shape); with `out`, where the files are, and keeps no images."""
    return launch_with_model(_sample, options)


def _sample(options: Sample, group: ProcessGroup) -> Tensor | WrittenSamples:
    model = (as_model if options.out is None else image_model)(options.model, options.observe)
    prompts = model.prompts if options.prompt is None else prompt_list(options.prompt)
    noise = torch.tensor(options.noise).float() if isinstance(options.noise, np.ndarray) else options.noise
    if noise is not None:
        refuse_given(options, ["seed"], "on noise that you give")
    usual = usual_count(model, len(prompts)) if noise is None else len(noise)
    count = usual if options.count is None else options.count
    if noise is not None and noise.shape != (shape := (count, *model.state_shape)):
        raise UserError(f"The noise must have shape {shape}, not {tuple(noise.shape)}.")
    generation = replace(Generation.asked(model, prompts, count, options), noise=noise, group=group)
    if options.out is None:
        if options.animate:
            raise UserError(f"An animation is a file, so it needs {option('out')}.")
        return showing(generation.samples(options.observe), model.card.pixel_format.alpha)
    with ExitStack() as held:
        folder = group.on_leader(lambda: held.enter_context(image_folder(options, model)))
        frames = generation.frames(options.observe, traced=_ANIMATED_IMAGES * options.animate)
        if folder is None:
            deque(frames, maxlen=0)
        return cast(
            WrittenSamples, group.broadcast(folder and _write(generation, frames, folder, options.animate))
        )


def usual_count(model: Model, prompts: int) -> int:
    """About 16, in whole turns of the prompts; for a slow model, one for each."""
    return prompts * -(-(1 if model.card.architecture.is_slow else 16) // prompts)


def _write(
    generation: Generation, frames: Iterable[Frame], folder: ImageFolder, animate: bool
) -> WrittenSamples:
    recipe = generation.recipe
    stride = -(-generation.sampler.steps // _ANIMATED_STEPS)
    trajectory: dict[int, list[Tensor]] = defaultdict(list)
    evaluations = 0
    for rows, step, state, calls in frames:
        if animate and rows.start < _ANIMATED_IMAGES and (step % stride == 0 or state.t == 1):
            pairs = torch.cat([state.x, state.estimate], -1)
            trajectory[step].append(pairs[: _ANIMATED_IMAGES - rows.start].clone())
        if state.t == 1:
            evaluations = max(evaluations, calls)
            for row, image in zip(rows, state.x, strict=True):
                folder.add(image, recipe | {"index": row, "prompt": generation.prompt(row)})
    grid = folder.write_grid(len(generation.prompts))
    sheets = [sheet(torch.cat(parts), 4) for parts in trajectory.values()]
    animation = (
        folder.write("trajectory.gif", gif(sheets, alpha=folder.pixel_format.alpha)) if animate else None
    )
    return WrittenSamples(folder.count, evaluations, folder.images, grid, animation)
