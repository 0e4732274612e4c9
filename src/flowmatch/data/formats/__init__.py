"""The formats of DATA. A format is a module that offers what `Format` has, listed in FORMATS."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Protocol

from flowmatch.core.errors import UserError
from flowmatch.data.formats import arrays, idx, parquet, pictures
from flowmatch.data.listing import File, list_archive
from flowmatch.data.reading import Reading
from flowmatch.data.source import Source


class Format(Protocol):
    DESCRIPTION: str

    def select(self, files: list[File]) -> list[File]:
        """The files that hold images in this format."""

    def read(self, selected: list[File], files: list[File], classes: bool) -> Source:
        """Their images, with labels if `classes`. Labels may come from any of `files`."""


FORMATS: dict[str, Format] = {"image": pictures, "idx": idx, "Parquet": parquet, "NumPy": arrays}


def read_source(name: str, files: list[File], reading: Reading, stack: ExitStack) -> Source:
    """Read `files` in the format that has the most bytes among them."""
    files = _with_archives_open(files, stack)
    found = {kind: selected for kind, format in FORMATS.items() if (selected := format.select(files))}
    if not found:
        raise UserError(
            f"Found no images in {name}. DATA is a folder or zip of: "
            f"{'; '.join(format.DESCRIPTION for format in FORMATS.values())}. Unpack other archives first."
        )
    kind = max(found, key=lambda kind: sum(file.size for file in found[kind]))
    left_out = found | {"zip": [file for file in files if file.suffix == ".zip"]}
    notes = [
        f"Read the {kind} files and left out the {other} files, such as {rest[0].name}."
        for other, rest in left_out.items()
        if rest and other != kind
    ]
    return replace(FORMATS[kind].read(found[kind], files, reading.classes), notes=notes)


def _with_archives_open(files: list[File], stack: ExitStack) -> list[File]:
    """Zips count when they are all there is: beside images, they are usually the same images again."""
    zips = [file for file in files if file.suffix == ".zip"]
    if zips and not any(format.select(files) for format in FORMATS.values()):
        files = [
            member
            for file in zips
            for member in list_archive(file, stack, file.name[: -len(".zip")] + "/" if len(zips) > 1 else "")
        ]
    return [
        member
        for file in files
        for member in (list_archive(file, stack, file.name + "/") if file.suffix == ".npz" else [file])
    ]
