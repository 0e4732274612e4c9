"""Masks, depth maps and thumbnails: files that are made from another image of the set, and named after it."""

import re
import warnings
from collections import defaultdict

import numpy as np
from PIL import Image

from flowmatch.data.decoding import picture_formats
from flowmatch.data.layouts import channels_last
from flowmatch.data.listing import File

Pair = tuple[File, File]
"""A file, and the image that it is named after."""

_TERMS = r"(mask|cond)labels?|segmentation(s|class|object)?|ground[_ ]truth|trimaps?"
_WORDS = r"masks?|segs?|labels?|annotations?|gt|mattes?|depth|thumb(nail)?s?"
_TERM = re.compile(rf"(?<![a-z])({_TERMS})(?![a-z])")
_DERIVED_WORD = re.compile(rf"(?<![a-z])({_TERMS}|{_WORDS})(?![a-z])")
_IMAGE_WORD = re.compile(r"(?<![a-z])(images?|imgs?|jpegimages|photos?|rgb|jpe?g|png)(?![a-z])")
_IMAGE_FOLDER = re.compile(r"(?<![^/])(images?|imgs?|jpegimages)(?![^/])", re.IGNORECASE)
_PAIRS_COMPARED = 5
_MOST_BYTES = 2**26
_SIDE = 256  # Pixels that are enough to tell.
_PLAINER = 3


def derived_pairs(images: list[File]) -> list[Pair]:
    """A class of photos may be named face_mask, so the files must bear out what their names suggest."""
    groups: dict[tuple[str, ...], list[Pair]] = defaultdict(list)
    for file, original in _namesakes(images):
        folders = (name for name in file.folder.lower().split("/") if _DERIVED_WORD.search(name))
        words = (match[0] for match in _DERIVED_WORD.finditer(file.stem.lower()))
        groups[re.sub(r"\d", "", "/".join(folders)), *words].append((file, original))
    found = []
    for pairs in groups.values():
        compared = pairs[:: -(-len(pairs) // _PAIRS_COMPARED)]
        if 2 * sum(_is_derived(*pair) for pair in compared) > len(compared):
            found += pairs
    return found


def _namesakes(images: list[File]) -> list[Pair]:
    """Those whose path is another's but for a word such as "mask", as in a-mask.png or masks/a.png."""
    paths = [f"{file.folder}/{file.stem}".lower() for file in images]
    words = [len(_DERIVED_WORD.findall(path)) for path in paths]
    if len(set(words)) < 2:
        return []
    keys = [
        " ".join(re.findall(r"[^\W_]+", _IMAGE_WORD.sub("", _DERIVED_WORD.sub("", path)))) for path in paths
    ]
    plainest = {keys[at]: at for at in sorted(range(len(images)), key=words.__getitem__, reverse=True)}
    return [
        (images[at], images[plainest[key]]) for at, key in enumerate(keys) if words[at] > words[plainest[key]]
    ]


def _is_derived(file: File, original: File) -> bool:
    if _names_suffice(file, original) or ("thumb" in file.name.lower() and 2 * file.size < original.size):
        return True
    values, others = _values(file), _values(original)
    if values is None or others is None or values.itemsize != others.itemsize:
        return True
    return bool((_PLAINER * _richness(values) < _richness(others)).any())


def _names_suffice(file: File, original: File) -> bool:
    """No class is named "trimaps", nor lies beside images/, and arrays are named for their roles."""
    return (
        len(_TERM.findall(file.name.lower())) > len(_TERM.findall(original.name.lower()))
        or len(_IMAGE_FOLDER.findall(original.folder)) > len(_IMAGE_FOLDER.findall(file.folder))
        or (file.suffix == ".npy" and file.folder == original.folder)
    )


def _values(file: File) -> np.ndarray | None:
    """(H, W, C), or None for a file that is not quickly read as one image."""
    if file.size > _MOST_BYTES:
        return None
    try:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            if file.suffix == ".npy":
                values = np.load(stream)
            else:
                image = Image.open(stream, formats=picture_formats())
                image.draft(None, (_SIDE, _SIDE))
                values = np.asarray(image if image.mode[0] in "IF" else image.convert("RGB"))
    except Exception:  # Pillow's plugins report damage with a dozen unrelated types.
        return None
    return channels_last(values[None])[0] if values.ndim in (2, 3) and values.size else None


def _richness(values: np.ndarray) -> np.ndarray:
    """Whether it has colour, the share of pixels unlike their neighbour, and its count of values."""
    rows = values[:: 1 + len(values) // _SIDE]
    changes = (rows[:, 1:] != rows[:, :-1]).any(2)
    return np.array(
        [(rows != rows[..., :1]).any(), changes.sum() / max(1, changes.size), len(np.unique(rows))]
    )
