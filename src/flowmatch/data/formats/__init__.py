"""The formats of DATA. A format is a module that offers what `Format` has, listed in FORMATS."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Protocol

from flowmatch.core.errors import UserError
from flowmatch.core.spelling import option
from flowmatch.data import sifting
from flowmatch.data.archives import ARCHIVE_SUFFIX, unpacked, with_arrays_open
from flowmatch.data.formats import arrays, idx, parquet, pictures
from flowmatch.data.formats.first_rules import read_by_first_rules
from flowmatch.data.listing import File
from flowmatch.data.reading import Reading
from flowmatch.data.sifting import FEW
from flowmatch.data.source import USED, Source, counted


class Format(Protocol):
    DESCRIPTION: str

    def select(self, files: list[File]) -> list[File]:
        """The files that hold images in this format."""

    def read(self, selected: list[File], files: list[File], reading: Reading) -> Source:
        """Their images, with labels if `reading.classes`. Labels may come from any of `files`."""


FORMATS: dict[str, Format] = {"image": pictures, "idx": idx, "Parquet": parquet, "NumPy": arrays}

_A_SET = 100
"""Beside so many pictures, archives are not opened: they are usually the same pictures again."""


@dataclass(frozen=True)
class _Survey:
    files: list[File]  # Every visible one. An .npz that was opened is there as its arrays.
    useful: list[File]  # Those that a format may read.
    fates: dict[str, str]  # The reasons that are known before reading.
    found: dict[str, list[File]]  # What each format would read.

    @property
    def kind(self) -> str | None:
        """The format with the most bytes. A few pictures beside other data are only its previews."""
        few = len(self.pictures) <= FEW and not any(
            file.suffix in (".tif", ".tiff") for file in self.pictures
        )
        weights = {
            kind: 0 if kind == "image" and few else 1 + sum(file.size for file in files)
            for kind, files in self.found.items()
        }
        return max(weights, key=weights.__getitem__, default=None)

    @property
    def pictures(self) -> list[File]:
        return self.found.get("image", [])

    @property
    def archives(self) -> list[File]:
        return [file for file in self.useful if ARCHIVE_SUFFIX.search(file.name)]


def read_source(name: str, files: list[File], reading: Reading, stack: ExitStack) -> Source:
    """The images in `files`. Each file is read, gives labels or splits, or is counted in `left_out`."""
    if reading.rules == 1:
        return read_by_first_rules(name, files, reading, stack)
    survey, outside = _chosen(_survey(files, reading, stack), reading, stack)
    if (kind := survey.kind) is None:
        raise UserError(
            f"Found no images in {name}. {_only(survey)}DATA is a folder, zip or tar of: "
            f"{'; '.join(format.DESCRIPTION for format in FORMATS.values())}. Unpack other archives first."
        )
    source = FORMATS[kind].read(survey.found[kind], survey.useful, reading)
    fates, notes = dict(survey.fates), list(source.notes)
    for other, selected in survey.found.items():
        reason = USED if other == kind else f"{other} files beside the {kind} files"
        fates |= {file.name: reason for file in selected}
        if other != kind:
            notes.append(f"Read the {kind} files and left out the {other} files, such as {selected[0].name}.")
    fates |= source.fates
    reasons = [(file, fates.get(file.name) or sifting.kind_of(file)) for file in survey.files] + outside
    notes += _losses(reasons, sum(part.count for part in source.parts))
    left_out = Counter(reason for _, reason in reasons if reason != USED)
    return replace(source, left_out=dict(left_out.most_common()), notes=notes, fates={})


def _survey(files: list[File], reading: Reading, stack: ExitStack) -> _Survey:
    fates = sifting.clutter(files)
    files = sifting.without_markers(files)
    photos = pictures.select([file for file in files if file.name not in fates])
    samples = sifting.samples(photos)
    # Samples are the set only where nothing else could be.
    if len(samples) == len(photos) > 0:
        alone = _sorted_out(files, photos, fates, reading, stack)
        if len(alone.found) == 1 and not alone.archives:
            return alone
    return _sorted_out(files, photos, fates | samples, reading, stack)


def _sorted_out(
    files: list[File], photos: list[File], known: dict[str, str], reading: Reading, stack: ExitStack
) -> _Survey:
    """`known` has the reasons for those of `files` and `photos` that are already left out."""
    fates = known | sifting.copies([file for file in photos if file.name not in known], reading.labels)
    fates |= sifting.tables_of_samples(files, fates)
    aside = [file for file in files if file.name in fates]
    names = {file.name for file in photos}
    photos = [file for file in photos if file.name not in fates]
    others = [file for file in files if file.name not in fates and file.name not in names]

    owners = sifting.sidecars(photos, [file for file in others if not ARCHIVE_SUFFIX.search(file.name)])
    sidecars = [file for file in others if file.name in owners]
    fates |= {file.name: sifting.sidecar_kind(file) for file in sidecars}
    others = with_arrays_open([file for file in others if file.name not in owners], stack)
    # A Parquet file without images may be the pictures' label table.
    labelled = photos or any(ARCHIVE_SUFFIX.search(file.name) for file in others)
    tables = {file.name for file in parquet.select(others) if labelled and not parquet.holds_images(file)}
    offered = photos + [file for file in others if file.name not in tables]
    found = {
        kind: photos if format is pictures else format.select(offered) for kind, format in FORMATS.items()
    }
    # Sidecars may give labels, but those that are arrays are never the data.
    useful = photos + others + [file for file in sidecars if file.suffix != ".npy"]
    found = {kind: selected for kind, selected in found.items() if selected}
    return _Survey(aside + photos + others + sidecars, useful, fates, found)


def _chosen(loose: _Survey, reading: Reading, stack: ExitStack) -> tuple[_Survey, list[tuple[File, str]]]:
    """The loose files or the archives' members, whichever are the set; and the other files, with reasons."""
    archives = loose.archives
    if not archives or loose.kind not in (None, "image") or len(loose.pictures) >= _A_SET:
        return loose, []
    # Label tables often lie beside the archive that they describe.
    taken = {file.name for file in [*archives, *loose.pictures]}
    beside = [file for file in loose.useful if file.name not in taken]
    try:
        packed = _survey(unpacked(archives, stack) + beside, reading, stack)
    except UserError:
        if len(loose.pictures) <= FEW:
            raise
        return loose, []
    if loose.pictures:
        if packed.kind is None or (packed.kind == "image" and len(packed.pictures) <= len(loose.pictures)):
            return loose, []
        inside = {file.basename for file in packed.pictures}
        copies = sum(file.basename in inside for file in loose.pictures)
        # With copies, the user unpacked the archive, and may have removed some.
        if len(loose.pictures) > FEW and (packed.kind != "image" or 2 * copies > len(loose.pictures)):
            return loose, []
        if len(loose.pictures) > FEW and 10 * len(loose.pictures) > len(packed.pictures):
            raise UserError(
                f"Found {len(loose.pictures):,} pictures, such as {loose.pictures[0].name}, and "
                f"{len(packed.pictures):,} others in {archives[0].name}. "
                "Give the archive alone, unpack it to use both, or move it away."
            )
    offered = {file.name for file in loose.useful}
    rest = [(file, loose.fates[file.name]) for file in loose.files if file.name not in offered]
    return packed, rest + [(file, sifting.COVERS) for file in loose.pictures]


def _losses(reasons: list[tuple[File, str]], images: int) -> list[str]:
    """Sentences on the files that a user may have meant to be read."""
    notes = []
    if lost := [file for file, reason in reasons if reason == sifting.UNDECODABLE]:
        folders = sorted({f"{file.folder}/" for file in lost if file.folder})
        where = f" in {', '.join(folders[:8])}{' and more' * (len(folders) > 8)}" if folders else ""
        suffixes = ", ".join(sorted({file.suffix for file in lost}))
        cause = f"Cannot decode {counted(len(lost), f'{suffixes} file')}{where}, such as {lost[0].name}."
        if images <= FEW < len(lost):
            raise UserError(f"{cause} Convert them to PNG or JPEG.")
        notes.append(f"{cause} Convert them to PNG or JPEG to use them.")
    for kind, remedy in (
        (
            sifting.MASKS,
            "It seems to be a mask or a copy of another image. "
            f"If its folder is a class, use {option('labels', 'folders')}",
        ),
        (sifting.UNOPENED, "To read an archive, give it alone or unpack it"),
        (sifting.SPREADSHEETS, "If it holds labels, save it as CSV UTF-8"),
    ):
        if first := next((file for file, reason in reasons if reason == kind), None):
            notes.append(f"Left out {first.name}. {remedy}.")
    return notes


def _only(survey: _Survey) -> str:
    kinds = {survey.fates.get(file.name) or sifting.kind_of(file): file for file in reversed(survey.files)}
    found = ", ".join(f"{kind} ({file.name})" for kind, file in list(kinds.items())[:4])
    return f"It holds only {found}. " if found else ""
