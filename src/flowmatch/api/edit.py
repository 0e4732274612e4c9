"""`flowmatch edit`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from flowmatch.api.arguments import as_image, image_folder, image_model, number_list, prompt_list
from flowmatch.api.command import Returns, command
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import renamed
from flowmatch.core.notebook import showing
from flowmatch.editing.edits import COURSE_STARTS, comparable_time, inpainting, inverting, renoising
from flowmatch.editing.masks import Masked
from flowmatch.models.generation import Generation
from flowmatch.options.sampling import Edit
from flowmatch.outputs.pages import Displayed
from flowmatch.outputs.sheets import Row, Sheet, Tile
from flowmatch.sampling.engine import Technique
from flowmatch.sampling.terms import unchanged

_SHOWN_ROWS = 16


@dataclass(frozen=True)
class WrittenEdits(Displayed):
    count: int
    starts: list[float]
    images: Path
    grid: Path
    sheet: Path


@Returns[Tensor, WrittenEdits]()
@command(Edit)
def edit(options: Edit) -> Tensor | WrittenEdits:
    """Returns a CPU tensor (starts * count, C, H, W), by start time; with `out`, where the files are."""
    model, prompts, invert = (
        image_model(options.model, options.observe),
        prompt_list(options.prompt),
        options.invert,
    )
    if options.source_prompt is not None and not invert:
        raise UserError(f"A source prompt is for editing by inversion. Add {option('invert', True)}.")
    sweep = [comparable_time(t, min(model.shape[1:])) for t in COURSE_STARTS]
    usual = [0.0] if invert or options.mask is not None else sweep
    starts = usual if options.start is None else number_list(options.start)
    if not (starts and all(0 <= t <= 1 for t in starts)):
        raise UserError(f"A start time runs from 0 (all noise) to 1 (the image), not {options.start}.")
    masked = None if options.mask is None else Masked.of(options.image, options.mask, model.card)
    x1, keep = masked.seen(options.image, model.card) if masked else (as_image(options.image, model), None)
    # A latent position is kept only if every pixel that it stands for is.
    held = None if keep is None else -functional.adaptive_max_pool2d(-keep, model.state_shape[1:])
    kept, state = (
        None if held is None else partial(torch.mul, held.to(model.device)),
        model.card.codec.encode(x1[None])[0],
    )

    def technique(t: float) -> Technique:
        if invert:
            return inverting(state, t, options.source_prompt, kept)
        return inpainting(state, kept) if kept and t == 0 else renoising(state, t, kept)

    if invert and model.conditioning.has_null:  # Together, so that a text encoder loads only once.
        model.conditioning.labels([*prompts, options.source_prompt, options.negative_prompt])
    count = len(prompts) if options.count is None else options.count
    generation = Generation.asked(model, prompts, count, options, technique(starts[0]))
    recipe = generation.recipe | {"inverted": invert, "source_prompt": options.source_prompt}

    def edits() -> Iterator[tuple[float, int, Tensor]]:
        for t in starts:
            observe = renamed(options.observe, f"Editing from {t:g}")
            batches = replace(generation, technique=technique(t)).batches(observe)
            yield from ((t, row, result) for row, result in enumerate(chain.from_iterable(batches)))

    pixel_format = masked.pixel_format if masked else model.card.pixel_format
    whole = masked.pasted if masked else unchanged
    shown = [[Tile(x1 if keep is None else x1 * keep, "input")] for _ in range(min(count, _SHOWN_ROWS))]
    with image_folder(options, model, options.image, options.mask) as folder:
        if folder is None:
            return showing(torch.stack([whole(result) for _, _, result in edits()]), pixel_format.alpha)
        for t, row, result in edits():
            own = {"masked": bool(masked), "start": t, "index": row, "prompt": generation.prompt(row)}
            folder.add(whole(result), recipe | own, result, pixel_format)
            if row < len(shown):
                shown[row].append(Tile(result, f"start {t:g}"))
        titles = (model.conditioning.title(generation.prompt(row)) for row in range(count))
        grid, sheet = folder.write_grid(count), folder.write_sheet(Sheet([*map(Row, titles, shown)]))
        return WrittenEdits(folder.count, starts, folder.images, grid, sheet)
