"""Making many candidates for an illusion and ranking them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowmatch.commands.image_folder import ImageFolder
from flowmatch.core.devices import batches
from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer
from flowmatch.core.fields import Condition
from flowmatch.core.notebook import showing
from flowmatch.core.pictures import png
from flowmatch.core.specs import positive
from flowmatch.editing.judging import prompt_fit
from flowmatch.models.generation import Generation
from flowmatch.reports.animations import Scene, tour
from flowmatch.reports.inline import pictured
from flowmatch.reports.plates import Plate, Row, Tile
from flowmatch.sampling.terms import LinearMap

Judging = Callable[[Tensor, Condition], Tensor]
"""`(images, prompt) -> scores (B,)`, higher where an image shows the prompt more clearly."""

MAX_VALUES = 2**29
_COLUMNS, _SHOWN = 8, 32
_ANIMATED_SIDE = 256


class Sight(NamedTuple):
    """One way to look at an illusion, and what it should then show."""

    name: str
    prompt: Condition
    seen: LinearMap
    frame: Callable[[Tensor, float, float], Tensor]
    """`(image, progress, zoom) -> picture` on the way to it."""
    still: bool = False
    judged: bool = True


@dataclass(frozen=True)
class WrittenIllusions:
    count: int
    scores: list[float]
    images: Path
    grid: Path
    sheet: Path
    animation: Path
    illusions: "Illusions" = field(repr=False, compare=False)

    def _repr_html_(self) -> str:
        return pictured(self.sheet, self.animation)


@dataclass(frozen=True)
class Illusions:
    """Candidates, the best first."""

    canvases: Tensor
    """(count, C, H, W), before any view."""
    view_scores: Tensor
    """(judged views, count). A candidate is as good as its worst."""
    indices: Tensor
    """Each one's number under its seed."""
    sights: Sequence[Sight]
    titles: Sequence[str]
    small_sizes: Sequence[int] = ()
    first_view: LinearMap = torch.clone

    @property
    def images(self) -> Tensor:
        return showing(self.first_view(self.canvases))

    @property
    def views(self) -> Tensor:
        """(views, count, C, H, W): what each viewer sees."""
        return torch.stack([sight.seen(self.canvases) for sight in self.sights])

    @property
    def scores(self) -> Tensor:
        return self.view_scores.amin(0)

    @property
    def plate(self) -> Plate:
        rows = []
        for band in batches(min(len(self.canvases), _SHOWN), _COLUMNS):
            images = self.canvases[band]
            lines = [
                Row(f"{sight.name}: {title}", [*map(Tile, sight.seen(images))])
                for sight, title in zip(self.sights, self.titles, strict=True)
            ]
            for side in self.small_sizes:
                small = torch.nn.functional.interpolate(
                    images, scale_factor=side / min(images.shape[2:]), mode="area"
                )
                lines.append(Row(f"at {side} pixels", [Tile(each, actual_size=True) for each in small]))
            name, tiles = lines.pop()
            captions = [f"#{rank + 1}: {self.scores[rank]:.3f}" for rank in band]
            rows += [
                *lines,
                Row(name, [tile._replace(caption=text) for tile, text in zip(tiles, captions, strict=True)]),
            ]
        return Plate(rows)

    def scenes(self, rank: int = 0) -> list[Scene]:
        """The way to each view of one candidate, beginning with the view that needs no movement."""
        image = self.canvases[rank]
        side = max(image.shape[1:])
        zoom = _ANIMATED_SIDE // side or _ANIMATED_SIDE / side

        def scene(sight: Sight, title: str) -> Scene:
            return Scene(title, lambda progress: sight.frame(image, progress, zoom), sight.still)

        return sorted(map(scene, self.sights, self.titles), key=lambda each: not each.still)

    def animation(self, rank: int = 0) -> bytes:
        """A GIF that goes through the views of one candidate."""
        return tour(self.scenes(rank))

    def write(
        self, folder: ImageFolder, recipe: dict[str, object], orders: Sequence[np.ndarray] = ()
    ) -> WrittenIllusions:
        scores = [round(score, 5) for score in self.scores.tolist()]
        for image, index, score in zip(self.images, self.indices.tolist(), scores, strict=True):
            folder.add(image, recipe | {"index": index, "score": score})
        folder.write_permutations(orders)
        grid, sheet = folder.write_grid(1), folder.write_sheet(self.plate)
        animation = folder.write("animation.gif", self.animation())
        return WrittenIllusions(folder.count, scores, folder.images, grid, sheet, animation, self)

    def _repr_png_(self) -> bytes:
        return png(self.plate.picture())


def search(
    generation: Generation, sights: Sequence[Sight], tries: int, judge: Judging | None, observe: Observer
) -> Illusions:
    """Draw each candidate `tries` times, keep the draw whose worst view is best, and rank the candidates."""
    model, count = generation.model, generation.count
    if count > (most := MAX_VALUES // math.prod(model.shape)):
        raise UserError(f"Ranking holds all candidates at once, so --count can be at most {most:,}.")
    positive("The number of tries", tries)
    judge = judge or partial(prompt_fit, model.field, model.unconditional)

    # Candidate i is the best of the samples from i * tries on, whatever the count and the batch size.
    best = torch.zeros(count, *model.shape)
    scores = torch.full((sum(sight.judged for sight in sights), count), -math.inf)
    indices, index = torch.zeros(count, dtype=torch.long), 0
    for batch in replace(generation, count=count * tries).batches(observe):
        shown = batch.to(model.device)
        views = torch.stack([judge(each.seen(shown), each.prompt) for each in sights if each.judged]).cpu()
        for image, new in zip(batch, views.T, strict=True):
            if index % tries == 0 or new.min() > scores[:, index // tries].min():
                best[index // tries], scores[:, index // tries], indices[index // tries] = image, new, index
            index += 1
    order = scores.amin(0).argsort(descending=True, stable=True)
    titles = [model.title(each.prompt) for each in sights]
    return Illusions(best[order], scores[:, order], indices[order], sights, titles)
