"""The folder that generated images go to."""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowmatch.core.errors import UserError, option
from flowmatch.core.files import RESULTS_MARKER, is_named, user_path, write_atomically
from flowmatch.core.folders import claimed, require_writable
from flowmatch.core.pictures import MOST_SHOWN, columns_for, png, sheet
from flowmatch.data import PixelFormat, encode_image, read_text
from flowmatch.data.listing import MANIFEST
from flowmatch.outputs.sheets import Sheet

GRID_FILE = "grid.png"

_RECIPE_KEY = "flowmatch"
_TAG = {_RECIPE_KEY: "{}"}  # By this key the reader of data knows a result, wherever it is copied to.
_RESULT_FILE = re.compile(r"(grid|sheet|updates|trajectory)\.png|(trajectory|animation)\.gif|view-\d+\.npy")


@contextmanager
def open_image_folder(
    folder: Path, pixel_format: PixelFormat, overwrite: bool, inputs: Sequence[object]
) -> Iterator["ImageFolder"]:
    require_writable(folder / "images")
    with claimed(folder):
        yield ImageFolder(folder, pixel_format, overwrite, inputs)


class ImageFolder:
    """`images/` with one numbered file each, and `grid.png`. Memory does not grow with their number."""

    def __init__(
        self, folder: Path, pixel_format: PixelFormat, overwrite: bool, inputs: Sequence[object]
    ) -> None:
        """Refuses, before any work is done, a folder that cannot take results or would lose other files."""
        self.folder, self.pixel_format = folder, pixel_format
        self.images = folder / "images"
        self.count = 0
        self._shown: list[Tensor] = []
        self._manifest = folder / MANIFEST
        images = [path for path in self.images.glob("*") if not path.name.startswith(".")]
        beside = [path for path in folder.glob("*") if _RESULT_FILE.fullmatch(path.name)]
        written = self._manifest.read_text().split() if self._manifest.exists() else []
        foreign = [path for path in images if not _is_ours(path)] + [
            path for path in beside if path.name not in written
        ]
        if foreign:
            raise UserError(
                f"{foreign[0].parent} holds other files, such as {foreign[0].name}. "
                f"Choose another {option('out')}."
            )
        self._earlier = images + beside
        if self._earlier and not overwrite:
            raise UserError(
                f"{folder} holds earlier results. Choose another {option('out')}, "
                f"or add {option('overwrite', True)}."
            )
        given = {user_path(each).resolve() for each in inputs if is_named(each)}
        if given and (lost := given & {path.resolve() for path in self._earlier}):
            raise UserError(
                f"{option('overwrite', True)} would delete the input {lost.pop()}. "
                f"Choose another {option('out')}."
            )

    def add(
        self,
        image: Tensor,
        recipe: Mapping[str, object],
        in_grid: Tensor | None = None,
        pixel_format: PixelFormat | None = None,
    ) -> None:
        """Write the next image, with how it was made. Earlier results stay until there is a new one."""
        if not self.count:
            self.images.mkdir(parents=True, exist_ok=True)
            # Only a folder that holds nothing else may be hidden from a data set around it.
            ours = {self.images, *self._earlier}
            alone = all(path in ours or path.name.startswith(".") for path in self.folder.iterdir())
            ((self.folder if alone else self.images) / RESULTS_MARKER).touch()
            while self._earlier:
                self._earlier.pop().unlink()
            self._manifest.write_text("")
        text = {_RECIPE_KEY: json.dumps(recipe, default=int)}
        content, suffix = encode_image(image, pixel_format or self.pixel_format, text)
        (self.images / f"{self.count:06d}{suffix}").write_bytes(content)
        self.count += 1
        if len(self._shown) < MOST_SHOWN:
            self._shown.append(image if in_grid is None else in_grid)

    def write_grid(self, prompts: int) -> Path:
        grid = sheet(torch.stack(self._shown), columns_for(len(self._shown), prompts))
        return self.write(GRID_FILE, png(grid, _TAG, alpha=self.pixel_format.alpha))

    def write_sheet(self, sheet: Sheet, name: str = "sheet.png") -> Path:
        return self.write(name, png(sheet.picture(self.pixel_format.alpha), _TAG))

    def write_permutations(self, orders: Sequence[np.ndarray]) -> None:
        """Each view's order of pixels, without which a shuffled image cannot be read."""
        for number, order in enumerate(orders, 1):
            file = io.BytesIO()
            np.save(file, order.astype(np.int32))
            self.write(f"view-{number}.npy", file.getvalue())

    def write(self, name: str, content: bytes) -> Path:
        assert _RESULT_FILE.fullmatch(name), f"{option('overwrite', True)} would not know this file"
        with self._manifest.open("a") as manifest:
            print(name, file=manifest)
        write_atomically(self.folder / name, content)
        return self.folder / name


def _is_ours(path: Path) -> bool:
    """Whether `add` wrote the file, and so whether --overwrite may delete it."""
    numbered = path.stem.isdecimal() and path.suffix in (".png", ".tif")
    return numbered and (
        not path.stat().st_size or _RECIPE_KEY in read_text(path)
    )  # A kill may leave it empty.
