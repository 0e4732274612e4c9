"""How version 0.1 chose images and labels. A run or a study that it began keeps to these rules."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial

from flowmatch.core.errors import UserError
from flowmatch.core.files import METRICS_FILE, RESULTS_MARKER
from flowmatch.data.archives import list_zip, with_arrays_open
from flowmatch.data.folders import as_folder, class_folders, split_folders
from flowmatch.data.formats import arrays, idx, parquet, pictures
from flowmatch.data.listing import File
from flowmatch.data.reading import Reading
from flowmatch.data.sifting import without_markers
from flowmatch.data.source import Part, Source, SplitName


def read_by_first_rules(name: str, files: list[File], reading: Reading, stack: ExitStack) -> Source:
    """The format with the most bytes is read, and zips only when they are all there is."""
    formats = [
        (pictures.select, _read_pictures),
        (idx.select, idx.read),
        (parquet.select, parquet.read),
        (arrays.stacks, arrays.read_stacks),
    ]
    files = _outside_results(files, "")
    zips = [file for file in files if file.suffix == ".zip"]
    if zips and not any(select(files) for select, _ in formats):
        prefixes = [file.name[: -len(".zip")] + "/" if len(zips) > 1 else "" for file in zips]
        files = [
            member
            for file, prefix in zip(zips, prefixes, strict=True)
            for member in _outside_results(list_zip(file, stack, prefix), prefix)
        ]
    files = with_arrays_open(files, stack)
    found = [(selected, read) for select, read in formats if (selected := select(files))]
    if not found:
        raise UserError(f"Found no images in {name}. Give the data that the run began with.")
    selected, read = max(found, key=lambda pair: sum(file.size for file in pair[0]))
    return read(selected, files, reading)


def _outside_results(files: list[File], root: str) -> list[File]:
    """A subfolder with a log or a marker is left out, unless it is all that a zip holds."""
    marked = {file.folder + "/" for file in files if file.basename in (METRICS_FILE, RESULTS_MARKER)}
    files = without_markers(files)
    results = tuple(
        folder
        for folder in marked - {root, "/"}
        if not all(file.archived and file.name.startswith(folder) for file in files)
    )
    return [file for file in files if not file.name.startswith(results)]


def _read_pictures(selected: list[File], files: list[File], reading: Reading) -> Source:
    """Every picture is one image, and its class is its first level of folders."""
    splits = split_folders({as_folder(file.folder) for file in selected})
    members: dict[SplitName, list[File]] = defaultdict(list)
    for file in selected:
        members[splits[as_folder(file.folder)][0]].append(file)
    parts = []
    for split, own in members.items():
        inner = [splits[as_folder(file.folder)][1] for file in own]
        names = class_folders(set(inner), wrapped=own[0].archived and len(members) == 1)
        labels = [names[folder] for folder in inner] if reading.classes else None
        parts.append(Part(split, len(own), partial(pictures.in_chunks, own), labels))
    return Source(parts, sorted_by_class=True)
