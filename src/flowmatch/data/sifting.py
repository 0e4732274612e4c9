"""Telling a set's own images from the other files that lie among them.

Each rule gives the reason for leaving out a file, by its name. `info` shows the reasons with their counts.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from flowmatch.data.archives import ARCHIVE_SUFFIX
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
_SAMPLE_TAG = re.compile(rb"(tEXt|iTXt|zTXt)flowmatch\0")
_THUMBNAILS = re.compile(r"(?:^|/)[_@]?thumb(nail)?s?(?:/|$)", re.IGNORECASE)
_DERIVED_WORD = re.compile(
    r"(?<![a-z])(mask(label)?s?|condlabel|seg(mentation)?s?|segmentation(class|object)|labels?|annotations?"
    r"|gt|ground[_ ]truth|mattes?|trimaps?|depth|thumb(nail)?s?)(?![a-z])"
)
_IMAGE_WORD = re.compile(r"(?<![a-z])(images?|imgs?|jpegimages|photos?|rgb|jpe?g|png)(?![a-z])")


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


def false_pictures(pictures: list[File]) -> dict[str, str]:
    """Samples, thumbnails and masks. A set that holds nothing else is read as it is."""
    found: dict[str, str] = {}
    for rule, reason in (
        (_samples, OUTPUT),
        (_thumbnails, "thumbnails"),
        (_derived, MASKS),
    ):
        rest = [file for file in pictures if file.name not in found]
        if len(caught := rule(rest)) < len(rest):
            found |= {file.name: reason for file in caught}
    return found


def tables_of_samples(files: list[File], fates: dict[str, str]) -> dict[str, str]:
    """The table beside a folder of samples goes where they go: it labels them only if they are the set."""
    left_out = [file.name for file in files if fates.get(file.name) == OUTPUT and file.suffix == ".png"]
    homes = {folder for name in left_out for folder, entry in _steps(name) if entry == "images"}
    tables = (file for file in files if file.name.removesuffix(_SAMPLES_TABLE) in homes)
    # The user's own table may lie there too, and it does not name the samples.
    return {file.name: OUTPUT for file in tables if b"\nimages/" in _start(file, 2**10)}


def sidecars(pictures: list[File], others: list[File]) -> dict[str, File]:
    """By name, the picture that each of `others` is named after: a.txt, a.jpg.json or a_0512x0512.npz."""
    beside = {(file.folder, file.stem): file for file in pictures}
    anywhere = {file.stem: file for file in pictures}
    found = {}
    for file in others:
        stems = [file.basename[: gap.start()] for gap in re.finditer("[._]", file.basename)]
        near = (beside[file.folder, stem] for stem in reversed(stems) if (file.folder, stem) in beside)
        if (picture := next(near, anywhere.get(file.stem))) and not SPLIT_WORD.fullmatch(picture.stem):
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


def _samples(pictures: list[File]) -> list[File]:
    return [file for file in pictures if file.suffix == ".png" and _SAMPLE_TAG.search(_start(file, 1024))]


def _thumbnails(pictures: list[File]) -> list[File]:
    """A class of hands may be named "thumbs", so that name counts only where the files are smaller."""
    named = {file.name: match for file in pictures if (match := _THUMBNAILS.search(file.folder))}
    inside, outside = ([file for file in pictures if (file.name in named) == side] for side in (True, False))
    if inside and outside and 2 * fmean(file.size for file in inside) < fmean(file.size for file in outside):
        return inside
    return [file for file in inside if named[file.name][1]]


def _derived(pictures: list[File]) -> list[File]:
    """Those whose path is another's but for a word such as "mask", as in a-mask.png or masks/a.png."""
    paths = [f"{file.folder}/{file.stem}".lower() for file in pictures]
    words = [len(_DERIVED_WORD.findall(path)) for path in paths]
    if len(set(words)) < 2:
        return []
    keys = [
        " ".join(re.findall(r"[^\W_]+", _IMAGE_WORD.sub("", _DERIVED_WORD.sub("", path)))) for path in paths
    ]
    fewest = {key: count for count, key in sorted(zip(words, keys, strict=True), reverse=True)}
    return [file for file, key, count in zip(pictures, keys, words, strict=True) if count > fewest[key]]
