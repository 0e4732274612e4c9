"""Keeping what the browser sent, so that the commands which the studio shows can be run later."""

import re
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from PIL import Image

from flowmatch.core.errors import UserError
from flowmatch.core.files import PARTIAL_SUFFIX, RESULTS_MARKER, digest_of
from flowmatch.core.pictures import png

Parcel = tuple[str, Sequence[tuple[str, int]]]
"""Where some files arrived, joined end to end, and the name and size of each."""


@dataclass(frozen=True)
class Uploads:
    folder: Path
    scratch: Path
    """Where the server puts what arrives."""

    def file(self, arrived: str | Path, name: str) -> Path:
        """A lasting copy, under a plain form of `name`. The same content is stored once."""
        digest = digest_of(self._own(arrived))[:10]
        stem, suffix = PurePosixPath(name).stem, PurePosixPath(name).suffix[1:]
        kept = self.folder / digest / f"{_plain(stem) or 'upload'}.{_plain(suffix).lower() or 'image'}"
        if not kept.exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            (self.folder / RESULTS_MARKER).touch()
            Path(shutil.copyfile(arrived, f"{kept}{PARTIAL_SUFFIX}")).replace(kept)
        return kept

    def picture(self, picture: Image.Image, name: str) -> Path:
        with TemporaryDirectory(dir=self.scratch) as folder:
            (path := Path(folder) / "picture").write_bytes(png(picture))
            return self.file(path, f"{name}.png")

    def data(self, parcels: Sequence[Parcel]) -> Path:
        """One file as it is, or several as a zip, in which their names never become paths on disk."""
        names = [name for _, files in parcels for name, _ in files]
        if not names:
            raise UserError("Drop in a folder of images, or a zip of one.")
        if len(names) == 1 and "/" not in names[0]:
            return self.file(parcels[0][0], names[0])
        tops = {name.partition("/")[0] for name in names}
        with TemporaryDirectory(dir=self.scratch) as folder:
            with zipfile.ZipFile(path := Path(folder) / "data", "w") as archive:
                for arrived, files in parcels:
                    with self._own(arrived).open("rb") as content:
                        for name, size in files:
                            archive.writestr(zipfile.ZipInfo(name), content.read(size))
            return self.file(path, f"{tops.pop() if len(tops) == 1 else 'images'}.zip")

    def _own(self, arrived: str | Path) -> Path:
        """The page says where its files arrived, and must not name any others."""
        if not (path := Path(arrived).resolve()).is_relative_to(self.scratch) or not path.is_file():
            raise UserError("That upload is no longer here. Add it again.")
        return path


def _plain(text: str) -> str:
    return re.sub(r"\W+", "-", text)[:40].strip("-")
