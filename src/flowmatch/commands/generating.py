"""`flowmatch sample`."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from flowmatch.commands.image_folder import ImageFolder
from flowmatch.commands.inputs import prompt_list, require_images
from flowmatch.commands.launching import across_devices
from flowmatch.commands.loading import as_model
from flowmatch.commands.signatures import Returns
from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, ignore
from flowmatch.core.fields import Condition, Span
from flowmatch.core.files import PathLike, user_path
from flowmatch.core.notebook import showing
from flowmatch.core.pictures import gif, sheet
from flowmatch.core.team import CURRENT
from flowmatch.models import Model
from flowmatch.models.generation import Frame, Generation
from flowmatch.reports.inline import pictured

_ANIMATED_IMAGES = 20
_ANIMATED_STEPS = 50


@dataclass(frozen=True)
class WrittenSamples:
    count: int
    evaluations: int
    """Of the guided field, per image. For an adaptive solver, the most that any batch took."""
    images: Path
    grid: Path
    animation: Path | None

    def _repr_html_(self) -> str:
        return pictured(self.grid, self.animation)


@Returns[Tensor, WrittenSamples]()
@across_devices
def sample(
    model: Model | PathLike,
    prompt: Condition | Sequence[Condition] = None,
    *,
    count: int | None = None,
    seed: int = 0,
    noise: Tensor | np.ndarray | None = None,
    steps: int | None = None,
    solver: str | None = None,
    shift: float | None = None,
    guidance: float | None = None,
    guidance_interval: Span | None = None,
    negative_prompt: Condition = None,
    batch_size: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    animate: bool = False,
    devices: int = 1,
    observe: Observer = ignore,
) -> Tensor | WrittenSamples:
    """Integrate the model's flow from noise. Settings that are None take the model's defaults.

    Returns a CPU tensor (count, *model.shape). With `out`, images are written there as they are made and
    not kept, and the result says where they are.

    Args:
        prompt: One or more texts, class names or indices, which take turns. By default the model's classes
            do; `[None]` asks for no class.
        count: The total. By default as many as `noise` has rows, or about 16 in whole turns; for a
            text model, one for each prompt.
        noise: Your own starting points (count, *model.shape), in place of those of `seed`.
        solver: Such as "euler", "ab2" or "dopri5". By default, one that was fitted to the model for these
            steps and this guidance, if there is one.
        shift: Above 1, steps are shorter near the noise.
        guidance: The scale s in v_u + s (v_c - v_u): 1 is unguided, and s is w + 1.
        guidance_interval: The times between which guidance acts.
        negative_prompt: Takes the place of "no class" in v_u.
        animate: With `out`, also write the first images' trajectories, each beside its running estimate.
        devices: Share the batches among this many GPUs or CPU processes. The results are the same.
    """
    model = as_model(model)
    prompts = model.prompts if prompt is None else prompt_list(prompt)
    if noise is not None:
        noise = torch.tensor(noise).float() if isinstance(noise, np.ndarray) else noise
        count = len(noise) if count is None else count
        if noise.shape != (count, *model.shape):
            raise UserError(f"The noise must have shape {(count, *model.shape)}, not {tuple(noise.shape)}.")
    elif count is None:
        count = usual_count(model, len(prompts))
    guidance = None if guidance == model.distilled_guidance else guidance  # It is in the weights already.
    changes = {"steps": steps, "solver": solver, "shift": shift}
    sampler = model.sampler.updated(changes | {"guidance": guidance, "guidance_interval": guidance_interval})
    fitted = model.solver_for(sampler) if solver is None and negative_prompt is None else None
    generation = Generation(
        model,
        prompts,
        count,
        sampler,
        seed,
        negative_prompt,
        noise,
        batch_size,
        fitted=fitted,
        team=CURRENT.get(),
    )
    if out is None:
        if animate:
            raise UserError("An animation is a file, so it needs `out`.")
        return showing(generation.samples(observe))
    require_images(model)
    folder = generation.team.on_leader(lambda: ImageFolder(user_path(out), overwrite))
    frames = generation.frames(observe, traced=_ANIMATED_IMAGES * animate)
    if folder is None:
        deque(frames, maxlen=0)
    return cast(WrittenSamples, generation.team.share(folder and _write(generation, frames, folder, animate)))


def usual_count(model: Model, prompts: int) -> int:
    """About 16, in whole turns of the prompts; for a text model, which is slow, one for each."""
    return prompts * -(-(1 if model.text else 16) // prompts)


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
    grid, sheets = (
        folder.write_grid(len(generation.prompts)),
        [sheet(torch.cat(parts), 4) for parts in trajectory.values()],
    )
    animation = folder.write("trajectory.gif", gif(sheets)) if animate else None
    return WrittenSamples(folder.count, evaluations, folder.images, grid, animation)
