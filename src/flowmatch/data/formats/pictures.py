"""Image files, whose folders name their splits and classes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from os.path import commonprefix

from PIL import Image

from flowmatch.data.decoding import COMMON_FORMATS, picture_suffixes
from flowmatch.data.listing import READ_ERRORS, File
from flowmatch.data.source import CHUNK_BYTES, CHUNK_IMAGES, SPLIT_WORD, Part, Source, SplitName, split_of

DESCRIPTION = "image files"

Folder = tuple[str, ...]

# Annotations can be as many as the images, so they are not opened to see what they are.
_OTHER_SUFFIXES = {".txt", ".json", ".xml", ".csv", ".md", ".parquet", ".npy", ".npz", ".gz", ".zip"}


def select(files: list[File]) -> list[File]:
    return [
        file
        for file in files
        if file.suffix not in _OTHER_SUFFIXES
        and (file.suffix in picture_suffixes() or _starts_like_an_image(file))
    ]


def read(selected: list[File], files: list[File], classes: bool) -> Source:
    folders = {file.folder: tuple(filter(None, file.folder.split("/"))) for file in selected}
    splits = _split_folders(set(folders.values()))
    members: dict[SplitName, list[File]] = defaultdict(list)
    for file in selected:
        members[splits[folders[file.folder]][0]].append(file)

    parts = []
    for split, pictures in members.items():
        inner = {file.folder: splits[folders[file.folder]][1] for file in pictures}
        names = _class_folders(set(inner.values()), wrapped=pictures[0].archived and len(members) == 1)
        labels = [names[inner[file.folder]] for file in pictures] if classes else None
        parts.append(Part(split, len(pictures), partial(_chunks, pictures), labels))
    return Source(parts, sorted_by_class=True)


def _starts_like_an_image(file: File) -> bool:
    """Downloads often lose their suffix or gain an odd one."""
    try:
        with file.open() as stream:
            start = stream.read(16)
    except READ_ERRORS:
        return False
    return any(accept(start) for name in COMMON_FORMATS if (accept := Image.OPEN[name][1]))


def _split_folders(folders: set[Folder]) -> dict[Folder, tuple[SplitName, Folder]]:
    """Each folder's split, and its path within that split.

    "train" is also a vehicle, so it names a split only beside a held-out folder that is spelled
    to match: train and val, or seg_train and seg_test, but not bullet_train and test_tube.
    """
    depth = len(_shared(folders - {()}))
    spellings: dict[str, dict[str, SplitName]] = defaultdict(dict)
    for name in sorted({folder[depth] for folder in folders if len(folder) > depth}):
        if SPLIT_WORD.search(name):
            spellings[re.sub(r"[\d\W_]", "", SPLIT_WORD.sub("", name)).lower()][name] = split_of(name)
    for splits in spellings.values():
        if "train" in splits.values() and len(set(splits.values())) > 1:
            return {
                folder: (
                    splits.get(folder[depth], "other") if folder[depth:] else "train",
                    folder[depth + 1 :],
                )
                for folder in folders
            }
    return {folder: ("train", folder) for folder in folders}


def _class_folders(folders: set[Folder], wrapped: bool) -> dict[Folder, str | None]:
    """Each folder's class: its first level, below any folders that only wrap the whole set."""
    shared = _shared(folders)
    if shared not in folders:
        depth = len(shared)
    else:  # Images lie in the innermost shared folder, so there is one class at most below the wrappers.
        depth = int(wrapped and bool(shared))
        while depth < len(shared) and SPLIT_WORD.fullmatch(shared[depth]):
            depth += 1
    return {folder: folder[depth] if folder[depth:] else None for folder in folders}


def _shared(folders: set[Folder]) -> Folder:
    return tuple(commonprefix(list(folders)))  # noqa: RUF071 - on tuples it compares whole names.


def _chunks(files: list[File]) -> Iterator[list[File]]:
    chunk: list[File] = []
    size = 0
    for file in files:
        chunk.append(file)
        size += file.size
        if size >= CHUNK_BYTES or len(chunk) == CHUNK_IMAGES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
