"""The splits and labels of a set that keeps each image in a file of its own."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from flowmatch.core.errors import UserError
from flowmatch.core.spelling import option
from flowmatch.data.folders import as_folder, layout_of, shared
from flowmatch.data.listing import File
from flowmatch.data.reading import Reading
from flowmatch.data.sifting import COVERS, FEW, sidecars
from flowmatch.data.source import USED, Chunk, Label, Part, Source, SplitName, counted
from flowmatch.data.table_labels import TableLabels, table_labels, table_splits
from flowmatch.data.tables import Table, find_tables, sidecar_tables

_COVER = re.compile(r"cover|preview|thumbnail|teaser|banner|poster|logo|folder", re.IGNORECASE)


def arrange(
    images: list[File],
    files: list[File],
    reading: Reading,
    chunks: Callable[[list[File]], Iterator[Chunk]],
    pages: Mapping[str, int],
) -> Source:
    """`files` may hold tables and sidecars. `pages` counts the images of each file that has several."""
    by_table = reading.classes and reading.labels not in ("folders", "leaf")
    has_classes = len(set(layout_of(images).tops.values()) - {None}) > 1
    tables = _tables(images, files, reading, by_table, has_classes)
    listed = {image.name for table in tables for row in table.rows for image in row.images}
    fates = {file.name: COVERS for file in _covers(images) if file.name not in listed}
    images = [file for file in images if file.name not in fates]

    layout = layout_of(images)
    split = {file.name: layout.splits[file.folder] for file in images}
    classes, deeper = (len(set(each.values()) - {None}) for each in (layout.tops, layout.leaves))

    rivals = {file.name: layout.tops[file.folder] for file in images if split[file.name] == "train"}
    given = table_labels(tables, reading.labels, rivals if classes > 1 else {}) if by_table else TableLabels()
    notes, used = list(given.notes), list(given.tables)
    labels: Mapping[str, Label] = given.labels
    if not given.tables:
        labels = {file.name: layout.classes(reading.labels)[file.folder] for file in images}
        if reading.classes and reading.labels is None and deeper > classes:
            notes.append(
                f"The classes are the first level of folders. They hold {deeper:,} leaf folders, "
                f"which {option('labels', 'leaf')} takes as the classes."
            )
    if len(set(split.values())) == 1:
        splits, tables = table_splits(tables)
        split, used = split | splits, used + tables
    bare = [file for file in images if labels.get(file.name) is None and split[file.name] == "train"]
    if given.tables and bare and any(label is not None for label in labels.values()):
        notes.append(f"The table gives no class to {counted(len(bare), 'image')}, such as {bare[0].name}.")

    members: dict[SplitName, list[File]] = defaultdict(list)
    for file in images:
        members[split[file.name]].append(file)
    parts = []
    for each, own in members.items():
        own_labels = [labels.get(file.name) for file in own for _ in range(pages.get(file.name, 1))]
        parts.append(
            Part(each, len(own_labels), partial(chunks, own), own_labels if reading.classes else None)
        )
    fates |= {name: USED for table in used for name in table.sidecars or [table.name]}
    return Source(parts, sorted_by_class=True, notes=notes, fates=fates)


def _tables(
    images: list[File], files: list[File], reading: Reading, by_table: bool, has_classes: bool
) -> list[Table]:
    names = {file.name for file in images}
    others = [file for file in files if file.name not in names]
    owners = sidecars(images, [file for file in others if file.suffix in (".txt", ".json", ".cls")])
    try:
        tables = find_tables(
            images,
            [file for file in others if file.name not in owners],
            has_classes and reading.labels is None,
        )
    except UserError:
        if by_table:
            raise
        return []  # Only the splits were wanted, and these options are the way past a broken table.
    if by_table:
        pairs = [(file, owners[file.name]) for file in others if file.name in owners]
        tables += sidecar_tables(pairs, reading.labels)
    return tables


def _covers(images: list[File]) -> list[File]:
    """A few pictures in the top folder that are named as covers, or that lie beside a wrapper of folders."""
    folders = {path: as_folder(path) for path in {file.folder for file in images}}
    top = shared(set(folders.values()))
    loose = [file for file in images if folders[file.folder] == top]
    below = set(folders.values()) - {top}
    if len(below) > 1 and shared(below) != top and len(loose) <= FEW and len(images) > 3 * len(loose):
        return loose
    named = [file for file in loose if _COVER.fullmatch(file.stem)]
    return named if len(images) > 2 * len(named) else []
