"""The splits and classes that folders name."""

import re
from collections import defaultdict
from dataclasses import dataclass
from os.path import commonprefix

from flowmatch.data.archives import series_of
from flowmatch.data.listing import File
from flowmatch.data.source import SPLIT_WORD, SplitName, split_of

Folder = tuple[str, ...]
Place = tuple[SplitName, Folder]
"""A split, and a path within it."""


@dataclass(frozen=True)
class Layout:
    """What each folder's path says of the images in it."""

    splits: dict[str, SplitName]
    tops: dict[str, str | None]  # The first level of classes.
    leaves: dict[str, str | None]

    def classes(self, labels: str | None) -> dict[str, str | None]:
        return self.leaves if labels == "leaf" else self.tops


def layout_of(images: list[File]) -> Layout:
    place = _places({file.folder for file in images})
    splits = {path: split for path, (split, _) in place.items()}
    present = set(splits.values())
    tops: dict[str, str | None] = {}
    for split in present:
        inner = {path: folder for path, (own, folder) in place.items() if own == split}
        names = class_folders(set(inner.values()), wrapped=images[0].archived and len(present) == 1)
        tops |= {path: names[folder] for path, folder in inner.items()}
    by_leaf = _leaf_names({place[path][1]: top for path, top in tops.items()})
    return Layout(
        splits, tops, {path: by_leaf[place[path][1]] if top else None for path, top in tops.items()}
    )


def as_folder(path: str) -> Folder:
    return tuple(filter(None, path.split("/")))


def _places(paths: set[str]) -> dict[str, Place]:
    """The place of each folder, however the set spells its shards and splits."""
    series = {series_of(name) for path in paths for name in as_folder(path)} - {None}

    def plain(name: str) -> str:
        """Neither a shard nor an .npz is a class, though cats-000.tar and dogs-000.tar name two."""
        if (word := series_of(name)) is not None:
            return word if len(series) > 1 else ""
        return "" if name.lower().endswith(".npz") else name

    folders = {path: tuple(filter(None, map(plain, as_folder(path)))) for path in paths}
    turned = _splits_first(set(folders.values()))
    splits = split_folders(set(turned.values()))
    return {path: splits[turned[folder]] for path, folder in folders.items()}


def split_folders(folders: set[Folder]) -> dict[Folder, Place]:
    """Each folder's split, and its path within that split.

    "train" is also a vehicle, so it names a split only beside a held-out folder that is spelled
    to match: train and val, or seg_train and seg_test, but not bullet_train and test_tube.
    """
    depth = len(shared(folders - {()}))
    spellings: dict[str, dict[str, SplitName]] = defaultdict(dict)
    for name in sorted({folder[depth] for folder in folders if len(folder) > depth}):
        if SPLIT_WORD.search(name):
            spellings[re.sub(r"[\d\W_]", "", SPLIT_WORD.sub("", name)).lower()][name] = split_of(name)
    for splits in spellings.values():
        if holds_out(set(splits.values())):
            return {
                folder: (
                    splits.get(folder[depth], "other") if folder[depth:] else "train",
                    folder[depth + 1 :],
                )
                for folder in folders
            }
    return {folder: ("train", folder) for folder in folders}


def class_folders(folders: set[Folder], wrapped: bool) -> dict[Folder, str | None]:
    """Each folder's class: its first level, below any folders that only wrap the whole set."""
    common = shared(folders)
    if common not in folders:
        depth = len(common)
    else:  # Images lie in the innermost shared folder, so there is one class at most below the wrappers.
        depth = int(wrapped and bool(common))
        while depth < len(common) and SPLIT_WORD.fullmatch(common[depth]):
            depth += 1
    return {folder: folder[depth] if folder[depth:] else None for folder in folders}


def _leaf_names(classes: dict[Folder, str | None]) -> dict[Folder, str | None]:
    """The folder that holds the images, given its first level. Leaves of one name take their parents' too."""
    paths = {folder: folder[folder.index(top) :] for folder, top in classes.items() if top is not None}
    namesakes = defaultdict(set)
    for path in paths.values():
        namesakes[path[-1]].add(path)
    names = {
        folder: "/".join(path) if len(namesakes[path[-1]]) > 1 else path[-1] for folder, path in paths.items()
    }
    return {folder: names.get(folder) for folder in classes}


def holds_out(splits: set[SplitName]) -> bool:
    return "train" in splits and not splits.isdisjoint({"validation", "test"})


def shared(folders: set[Folder]) -> Folder:
    return tuple(commonprefix(list(folders)))  # noqa: RUF071 - on tuples it compares whole names.


def _splits_first(folders: set[Folder]) -> dict[Folder, Folder]:
    """Where each class has its splits, as in trainA, test_cats or cats/train, the split comes first."""
    depth = len(shared(folders - {()}))
    turned: dict[Folder, Folder] = {}
    splits: dict[str, set[SplitName]] = defaultdict(set)
    for folder in folders:
        if not folder[depth:]:
            continue
        name, *rest = folder[depth:]
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "\0", name)
        if word := SPLIT_WORD.search(spaced):
            own = (spaced[: word.start()] + spaced[word.end() :]).replace("\0", "").strip("-_. ")
        elif rest and (word := SPLIT_WORD.fullmatch(rest[0])):
            own, rest = name, rest[1:]
        else:
            turned[folder] = ("train", name, *rest)
            continue
        splits[own].add(split := split_of(word[0]))
        turned[folder] = (split, own, *rest)
    trained = [own for own, found in splits.items() if "train" in found]
    # train2017 and train2014 are editions of a split, and train_extra beside train is a further one.
    named = all(re.search(r"[^\d\W_]", own) for own in splits) or all(len(f) > depth + 1 for f in turned)
    if len(trained) > 1 and "" not in splits and named and any(map(holds_out, splits.values())):
        return {folder: turned.get(folder, ()) for folder in folders}
    return {folder: folder for folder in folders}
