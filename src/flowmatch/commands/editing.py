"""`flowmatch edit`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from flowmatch.commands.image_folder import ImageFolder
from flowmatch.commands.inputs import as_image, number_list, prompt_list, require_images
from flowmatch.commands.loading import as_model
from flowmatch.commands.masks import Masked
from flowmatch.commands.signatures import Returns
from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, ignore, renamed
from flowmatch.core.fields import Condition
from flowmatch.core.files import PathLike, user_path
from flowmatch.core.notebook import showing
from flowmatch.data import Picture
from flowmatch.editing.edits import COURSE_STARTS, comparable_time, inpainting, inverting, renoising
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.reports.inline import pictured
from flowmatch.reports.plates import Plate, Row, Tile

_SHOWN_ROWS = 16


@dataclass(frozen=True)
class WrittenEdits:
    count: int
    starts: list[float]
    images: Path
    grid: Path
    sheet: Path

    def _repr_html_(self) -> str:
        return pictured(self.sheet)


@Returns[Tensor, WrittenEdits]()
def edit(
    model: Model | PathLike,
    image: Picture,
    prompt: Condition | Sequence[Condition] = None,
    *,
    start: float | Sequence[float] | None = None,
    mask: Picture | None = None,
    invert: bool = False,
    source_prompt: Condition = None,
    count: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    solver: str | None = None,
    shift: float | None = None,
    guidance: float | None = None,
    negative_prompt: Condition = None,
    batch_size: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    observe: Observer = ignore,
) -> Tensor | WrittenEdits:
    """Noise `image` back to the time `start`, and let the model's flow bring it forward again.

    Returns a CPU tensor (len(start) * count, C, H, W), by start time; with `out`, where the files are.
    The other options are those of `sample`.

    Args:
        prompt: What to turn it into. Several take turns. By default there is none.
        start: From 0, which ignores the image, to 1, which returns it. By default a sweep of seven, or 0
            with `mask` or `invert`. The steps are as long as from 0, so a later start takes fewer.
        mask: Only its white is regenerated, and results are the whole original at its own size.
        invert: Go back by the model's own flow in place of fresh noise, which keeps the layout.
        source_prompt: With `invert`, what the image shows. The same `prompt` gives it back.
        count: For each start time. By default, one for each prompt.
    """
    model = as_model(model)
    require_images(model)
    prompts = prompt_list(prompt)
    if source_prompt is not None and not invert:
        raise UserError("A source prompt is for editing by inversion. Add --invert.")
    if start is None:
        side = min(model.shape[1:])
        start = 0.0 if invert or mask is not None else [comparable_time(t, side) for t in COURSE_STARTS]
    starts = number_list(start)
    if not (starts and all(0 <= t <= 1 for t in starts)):
        raise UserError(f"A start time runs from 0 (all noise) to 1 (the image), not {start}.")
    masked = None if mask is None else Masked.of(image, mask, model.shape)
    x1, keep = masked.seen(model.shape) if masked else (as_image(image, model.shape, model.fit), None)
    kept = None if keep is None else partial(torch.mul, keep.to(model.device))
    folder = None if out is None else ImageFolder(user_path(out), overwrite, [image, mask])

    if invert and model.text:
        model.labels(
            [*prompts, source_prompt, negative_prompt]
        )  # Together, so that a text encoder loads once.
    sampler = model.sampler.updated({"steps": steps, "solver": solver, "shift": shift, "guidance": guidance})
    count = len(prompts) if count is None else count
    generation = Generation(model, prompts, count, sampler, seed, negative_prompt, batch_size=batch_size)
    recipe = generation.recipe | {"inverted": invert, "source_prompt": source_prompt, "masked": bool(masked)}
    results: list[Tensor] = []
    shown = [[Tile(x1 if keep is None else x1 * keep, "input")] for _ in range(min(count, _SHOWN_ROWS))]
    for t in starts:
        technique = inverting(x1, t, source_prompt, kept) if invert else renoising(x1, t, kept)
        if kept and t == 0 and not invert:
            technique = inpainting(x1, kept)
        batches = replace(generation, technique=technique).batches(renamed(observe, f"Editing from {t:g}"))
        for row, result in enumerate(each for batch in batches for each in batch):
            whole = masked.pasted(result) if masked else result
            if folder is None:
                results.append(whole)
                continue
            folder.add(whole, recipe | {"start": t, "index": row, "prompt": generation.prompt(row)}, result)
            if row < len(shown):
                shown[row].append(Tile(result, f"start {t:g}"))
    if folder is None:
        return showing(torch.stack(results))
    plate = Plate([Row(model.title(generation.prompt(row)), tiles) for row, tiles in enumerate(shown)])
    return WrittenEdits(
        folder.count, starts, folder.images, folder.write_grid(count), folder.write_sheet(plate)
    )
