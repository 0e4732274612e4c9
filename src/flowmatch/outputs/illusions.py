"""The candidates of an illusion as tensors, a sheet, an animation and files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowmatch.core.notebook import showing
from flowmatch.core.pictures import png, visible
from flowmatch.editing.search import Candidates, Sight
from flowmatch.outputs.animations import Scene, tour
from flowmatch.outputs.image_folder import ImageFolder
from flowmatch.outputs.pages import Displayed
from flowmatch.outputs.sheets import Row, Sheet, Tile
from flowmatch.runtime.devices import batches
from flowmatch.sampling.terms import LinearMap

_COLUMNS, _SHOWN = 8, 32
_ANIMATED_SIDE = 256


@dataclass(frozen=True)
class WrittenIllusions(Displayed):
    count: int
    scores: list[float]
    images: Path
    grid: Path
    sheet: Path
    animation: Path
    illusions: "Illusions" = field(repr=False, compare=False)


@dataclass(frozen=True)
class Illusions:
    """Candidates, the best first."""

    found: Candidates
    sights: Sequence[Sight]
    titles: Sequence[str]
    small_sizes: Sequence[int] = ()
    first_view: LinearMap = torch.clone

    @property
    def indices(self) -> Tensor:
        return self.found.indices

    @property
    def images(self) -> Tensor:
        return showing(self.first_view(self.found.canvases), self.found.alpha)

    @property
    def views(self) -> Tensor:
        """(views, count, C, H, W): what each viewer sees."""
        return torch.stack([sight.seen(self.found.canvases) for sight in self.sights])

    @property
    def scores(self) -> Tensor:
        return self.found.view_scores.amin(0)

    @property
    def sheet(self) -> Sheet:
        rows = []
        for band in batches(min(len(self.found.canvases), _SHOWN), _COLUMNS):
            images = self.found.canvases[band]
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
        return Sheet(rows)

    def scenes(self, rank: int = 0) -> list[Scene]:
        """The way to each view of one candidate, beginning with the view that needs no movement."""
        image = visible(self.found.canvases[rank], self.found.alpha)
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
            folder.add(image, self.found.recipe | recipe | {"index": index, "score": score})
        folder.write_permutations(orders)
        grid, sheet = folder.write_grid(1), folder.write_sheet(self.sheet)
        animation = folder.write("animation.gif", self.animation())
        return WrittenIllusions(folder.count, scores, folder.images, grid, sheet, animation, self)

    def _repr_png_(self) -> bytes:
        return png(self.sheet.picture(self.found.alpha))
