"""Telling a set's own images from the other files that lie among them.

Each rule gives the reason for leaving out a file, by its name. `info` shows the reasons with their counts.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from statistics import fmean

from flowmatch.data.archives import ARCHIVE_SUFFIX
from flowmatch.data.derived import derived_pairs
from flowmatch.data.folders import layout_of
from flowmatch.data.listing import MANIFEST, MARKERS, READ_ERRORS, SERVER_FOLDER, File, is_workspace
from flowmatch.data.source import SPLIT_WORD

FEW = 3
"""So few pictures beside other data are its previews or covers."""
OUTPUT = "flowmatch's own output"
MASKS = "masks and other copies"
COVERS = "covers and previews"
UNREAD_ARRAYS = "arrays that were not read"
UNOPENED = "archives that were not opened"
SPREADSHEETS = "spreadsheets that are not saved as CSV"
UNDECODABLE = "images in a format that flowmatch cannot decode"

_UNDECODABLE_SUFFIXES = re.compile(
    r"\.(jxl|jxr|wdp|bpg|exr|hdr|svg|eps|xcf|kra|dcm|nii|mha|nrrd|mrc|czi|nd2|lif|svs|ndpi|hei[cf]|avif"
    r"|dng|cr[23w]|nef|arw|orf|raf|rw2|pef|srw)"
)
_KINDS = {
    "tables and text that give no labels": r"\.(csv|tsv|jsonl?|ndjson|txt|md|xml|ya?ml|parquet)",
    SPREADSHEETS: r"\.(xlsx?|ods|numbers)",
    "videos": r"\.(mp4|mov|avi|mkv|webm|m4v)",
    UNOPENED: r"\.(7z|rar|zst)",
    UNREAD_ARRAYS: r"\.np[yz]",
}
_SAMPLES_TABLE = "metadata.csv"
_SAMPLE_SUFFIXES = (".png", ".tif")
_SAMPLE_TAG = re.compile(rb'(tEXt|iTXt|zTXt)flowmatch\0|\{"flowmatch": "')
_THUMBNAILS = re.compile(r"(?:^|/)[_@]?thumb(?:(nails)|nail|s)?(?:/|$)", re.IGNORECASE)


def clutter(files: list[File]) -> dict[str, str]:
    """What flowmatch and file servers have added, as far as the names tell."""
    entries: dict[str, set[str]] = defaultdict(set)
    for file in files:
        for folder, entry in _steps(file.name):
            entries[folder].add(entry)
    # A folder that holds everything is what the user asked for.
    top = ""
    while len(entries[top]) == 1 and (inner := f"{top}{min(entries[top])}/") in entries:
        top = inner
    inside = {folder for folder in entries if len(folder) > len(top)}
    workspaces = {folder for folder in inside if is_workspace(entries[folder])}
    bins = {folder for folder in inside if SERVER_FOLDER.fullmatch(folder.split("/")[-2])}

    found: dict[str, str] = {}
    for file in files:
        if file.basename == MANIFEST:
            folder = file.name.removesuffix(MANIFEST)
            written = _start(file, 2**16).decode(errors="replace").split()
            found |= {folder + name: OUTPUT for name in written if name != _SAMPLES_TABLE}
        if workspaces or bins:
            folders = [folder for folder, _ in _steps(file.name)]
            if not bins.isdisjoint(folders):
                found[file.name] = "files in a file server's bin or snapshots"
            # flowmatch writes a workspace's pictures in subfolders, so those at its top are the user's.
            elif not workspaces.isdisjoint(folders[:-1]):
                found[file.name] = OUTPUT
    return found


def samples(pictures: list[File]) -> dict[str, str]:
    """Those that bear flowmatch's mark."""
    possible = (file for file in pictures if file.suffix in _SAMPLE_SUFFIXES)
    return {file.name: OUTPUT for file in possible if _SAMPLE_TAG.search(_start(file, 1024))}


def copies(images: list[File], labels: str | None) -> dict[str, str]:
    """Thumbnails and masks. If `labels` asks for folders, no class of theirs is taken for another's copy."""
    found = {file.name: "thumbnails" for file in _thumbnails(images)}
    if len(found) == len(images):
        found = {}
    rest = [file for file in images if file.name not in found]
    pairs = derived_pairs(rest)
    if pairs and labels in ("folders", "leaf"):
        classes = layout_of(rest).classes(labels)
        pairs = [
            (file, original) for file, original in pairs if classes[file.folder] == classes[original.folder]
        ]
    return found | {file.name: MASKS for file, _ in pairs}


def tables_of_samples(files: list[File], fates: dict[str, str]) -> dict[str, str]:
    """The table beside a folder of samples goes where they go: it labels them only if they are the set."""
    left_out = [
        file.name for file in files if fates.get(file.name) == OUTPUT and file.suffix in _SAMPLE_SUFFIXES
    ]
    homes = {folder for name in left_out for folder, entry in _steps(name) if entry == "images"}
    tables = (file for file in files if file.name.removesuffix(_SAMPLES_TABLE) in homes)
    # The user's own table may lie there too, and it does not name the samples.
    return {file.name: OUTPUT for file in tables if b"\nimages/" in _start(file, 2**10)}


def sidecars(pictures: list[File], others: list[File]) -> dict[str, File]:
    """By name, the picture that each of `others` is named after: a.txt, a.jpg.json or a_0512x0512.npz."""
    if not others:
        return {}
    beside = {(file.folder, file.stem): file for file in pictures}
    anywhere = {file.stem: file for file in pictures}
    found = {}
    for file in others:
        stems = [file.basename[: gap.start()] for gap in re.finditer("[._]", file.basename)]
        near = (beside[file.folder, stem] for stem in reversed(stems) if (file.folder, stem) in beside)
        # Cached latents may have a folder of their own, and still add their size to the name.
        far = (
            anywhere[stem]
            for stem in (stems if file.suffix in (".npy", ".npz") else [file.stem])
            if stem in anywhere
        )
        if (picture := next(chain(near, far), None)) and not SPLIT_WORD.fullmatch(picture.stem):
            found[file.name] = picture
    # One such pair is more likely a set and its preview.
    return found if len({picture.name for picture in found.values()}) > 1 else {}


def sidecar_kind(file: File) -> str:
    return (
        "captions beside images" if file.suffix in (".txt", ".caption") else "other files named after images"
    )


def kind_of(file: File) -> str:
    """The reason for leaving out a file that no format has a use for."""
    if _UNDECODABLE_SUFFIXES.fullmatch(file.suffix):
        return UNDECODABLE
    if ARCHIVE_SUFFIX.search(file.name):
        return UNOPENED
    known = (kind for kind, suffixes in _KINDS.items() if re.fullmatch(suffixes, file.suffix))
    return next(known, "files that are not images")


def without_markers(files: list[File]) -> list[File]:
    return [file for file in files if file.basename not in MARKERS]


def _steps(name: str) -> Iterator[tuple[str, str]]:
    """Each folder on the way to a file, as a prefix, with the entry in it that leads on."""
    folder = ""
    for entry in name.split("/"):
        yield folder, entry
        folder += entry + "/"


def _start(file: File, size: int) -> bytes:
    try:
        with file.open() as stream:
            return stream.read(size)
    except READ_ERRORS:
        return b""


def _thumbnails(pictures: list[File]) -> list[File]:
    """A class of hands may be named "thumbs", so that name counts only where the files are smaller."""
    named = {file.name: match for file in pictures if (match := _THUMBNAILS.search(file.folder))}
    inside, outside = ([file for file in pictures if (file.name in named) == side] for side in (True, False))
    if inside and outside and 2 * fmean(file.size for file in inside) < fmean(file.size for file in outside):
        return inside
    return [file for file in inside if named[file.name][1]]
