"""Finding the tables that describe a set's images, and which row is whose."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from flowmatch.core.errors import UserError
from flowmatch.core.spelling import option
from flowmatch.data.decoding import picture_suffixes
from flowmatch.data.grids import SUFFIXES, Grid, read_grids, read_text
from flowmatch.data.listing import READ_ERRORS, File
from flowmatch.data.source import LABEL_KEYS, split_of

LABEL_COLUMNS = (
    *(key.replace("_", "") for key in LABEL_KEYS),
    "classname",
    "labelname",
    "categoryname",
    "cls",
    "classid",
    "labelid",
    "categoryid",
)
"""In order of preference, as `column_key` spells them."""
REMEDY = f"Correct the table, or use {option('labels', 'folders')} or {option('classes', False)}."

_FILE_COLUMN = re.compile(r"(image|img|file|photo|picture)?(file)?(name|path|id|stem)?")
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}$")
_SAYS_LABELS = re.compile(r"label|class|categor|metadata", re.IGNORECASE)
# A competition's sample submission has the shape of a label table, and a list of credits names every image.
_NEVER_LABELS = re.compile(
    r"submission|(licen[cs]e|readme|credit|attribution|copyright|caption)s?\.txt$", re.IGNORECASE
)

Rank = tuple[int, bool, bool]
"""How well a row names an image: by how many names of its path, from a folder above it, and in its split."""


@dataclass(frozen=True)
class Row:
    cells: Sequence[object]
    images: Sequence[File]  # Several if the row does not tell them apart.
    rank: Rank


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, int]  # The position of each, but for the one that names the files.
    rows: list[Row]  # Those that name an image.
    sidecars: Sequence[str] = ()  # The files, if it was put together from one for each image.
    ragged: bool = False  # Whether some row is longer than the header, so that its cells may have slipped.

    @property
    def says_labels(self) -> bool:
        return bool(_SAYS_LABELS.search(self.name.rpartition("/")[2]))

    def values(self, column: str) -> list[object]:
        at = self.columns[column]
        return [row.cells[at] if at < len(row.cells) else None for row in self.rows]


def column_key(name: object) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).lower())


def find_tables(images: list[File], files: list[File], has_classes: bool) -> list[Table]:
    """Those of `files`, under any name, that have a column which names some of `images`.

    If the set `has_classes` without them, a broken table matters only if it says that it holds labels.
    """
    index, tables, strangers = _Index(images), [], []
    for file in files:
        if file.suffix not in SUFFIXES or _NEVER_LABELS.search(file.basename):
            continue
        try:
            grids = read_grids(file)
        except READ_ERRORS as error:
            if file.stem.lower() in ("metadata", "labels") or index.is_mentioned_in(file, has_classes):
                raise UserError(f"Cannot read the table {file.name}: {error}. {REMEDY}") from error
            continue
        if found := [table for grid in grids if (table := _as_table(file, grid, index))]:
            tables.append(max(found, key=_coverage))
        elif file.suffix != ".json" and any(_promises_labels(grid) for grid in grids):
            strangers.append(file)
        elif file.basename == "dataset.json" and grids[:1] == [[["labels"], [None]]]:
            # This is how StyleGAN says that its numbered folders are not classes.
            rows = [Row([], [image], (0, True, True)) for image in images if _is_under(image, file)]
            tables.append(Table(file.name, {"label": 0}, rows))
    if strangers and not tables:
        raise UserError(
            f"{strangers[0].name} has labels, but its rows name none of the images, "
            f"such as {images[0].name}. {REMEDY}"
        )
    return tables


def sidecar_tables(sidecars: list[tuple[File, File]], column: str | None) -> list[Table]:
    """WebDataset's .cls or .json beside each image, as one table, given each file with its image."""
    wanted = {column_key(column)} if column else set(LABEL_COLUMNS)
    for suffix in (".cls", ".json"):
        pairs = [(file, image) for file, image in sidecars if file.suffix == suffix]
        # Annotations can be large and many, so the first few decide whether all are read.
        known = {key: None for file, _ in pairs[:16] for key in _record(file)}
        if not wanted.isdisjoint(map(column_key, known)):
            records = ((_record(file), image) for file, image in pairs)
            rows = [
                Row([record.get(key) for key in known], [image], (0, True, True)) for record, image in records
            ]
            columns = {key: at for at, key in enumerate(known)}
            return [Table(f"the {suffix} files", columns, rows, [file.name for file, _ in pairs])]
    return []


def _coverage(table: Table) -> tuple[int, bool, int]:
    labelled = any(column_key(name) in LABEL_COLUMNS for name in table.columns)
    return len({row.images[0].name for row in table.rows}), labelled, len(table.columns)


def _record(file: File) -> dict[str, object]:
    try:
        value = {"cls": read_text(file)} if file.suffix == ".cls" else json.loads(read_text(file))
    except READ_ERRORS as error:
        raise UserError(f"Cannot read {file.name}: {error}. {REMEDY}") from error
    return value if isinstance(value, dict) else {}


def _promises_labels(grid: Grid) -> bool:
    header = [key for cell in (grid[0] if grid else []) if (key := column_key(cell))]
    names_files = any(_FILE_COLUMN.fullmatch(key) and key not in ("id", "name") for key in header)
    return names_files and not set(LABEL_COLUMNS).isdisjoint(header) and any(map(any, grid[1:]))


def _as_table(file: File, grid: Grid, index: "_Index") -> Table | None:
    """The column that names the most images is the key, and the header lies above its first such row."""
    seen: dict[str, tuple[list[File], Rank] | None] = {}

    def find(row: Sequence[object], at: int) -> tuple[list[File], Rank] | None:
        if at >= len(row) or not isinstance(row[at], str | int | float) or len(text := str(row[at])) > 1024:
            return None
        if text not in seen:
            seen[text] = index.find(text, file)
        return seen[text]

    best: tuple[tuple[bool, bool, int], int, int, int | None] | None = None
    sample = grid if len(grid) < 4000 else grid[:: len(grid) // 2000]
    for at in range(min(max(map(len, grid), default=0), 256)):
        # Looking up every cell of a large table is slow, so a column must show promise first.
        if not any(find(row, at) for row in sample) and not any(_names_files(row, at) for row in grid[:20]):
            continue
        hits = [number for number, row in enumerate(grid) if find(row, at) and not _is_header(row, at)]
        if not hits:
            continue
        top = _header_above(grid[: hits[0]], at)
        named = top is not None and _names_files(grid[top], at)
        texts = {str(grid[number][at]).strip() for number in hits}
        # Any column of counts or scores would match files that are named by numbers.
        numbers = all(re.fullmatch(r"[\d.]+", text) for text in texts)
        labelled = top is not None and any(column_key(cell) in LABEL_COLUMNS for cell in grid[top])
        if numbers and not (named or (at == 0 and (labelled or (top is None and file.suffix != ".txt")))):
            continue
        whole = any(_FILE_SUFFIX.search(text.lower()) for text in texts)
        if best is None or (whole, named, len(texts)) > best[0]:
            best = (whole, named, len(texts)), at, hits[0], top
    if best is None:
        return None
    _, key, first, top = best
    rows = [Row(row, *found) for row in grid[first:] if (found := find(row, key))]
    if top is None and key == 0 and file.suffix == ".txt" and len({len(row.cells) for row in rows}) > 1:
        # The spaces in "1.png golden eagle" do not part columns.
        rows = [replace(row, cells=[row.cells[0], " ".join(map(str, row.cells[1:]))]) for row in rows]
    header = [] if top is None else [str(cell).strip() for cell in grid[top]]
    columns: dict[str, int] = {}
    for at in range(max(len(header), *(len(row.cells) for row in rows))):
        name = header[at] if header[at:] else ""
        filled = any(row.cells[at] not in ("", None) for row in rows if at < len(row.cells))
        if at != key and (name or (filled and not header)):
            columns.setdefault(name or str(at + 1), at)
    ragged = any(cell not in ("", None) for row in rows for cell in row.cells[len(header) :])
    return Table(file.name, columns, rows, ragged=bool(header) and ragged)


def _names_files(row: Sequence[object], at: int) -> bool:
    return at < len(row) and bool(key := column_key(row[at])) and bool(_FILE_COLUMN.fullmatch(key))


def _is_header(row: Sequence[object], at: int) -> bool:
    """A picture may be named image.png, as its column is."""
    return _names_files(row, at) and any(column_key(cell) in LABEL_COLUMNS for cell in row)


def _header_above(rows: Grid, at: int) -> int | None:
    """Titles may lie above the header, and rows for missing files below it."""
    full = [number for number, row in enumerate(rows[:100]) if at < len(row) and row[1:] and any(row)]
    known = [
        n for n in full if _names_files(rows[n], at) or any(column_key(c) in LABEL_COLUMNS for c in rows[n])
    ]
    wordy = [number for number in full if not re.search(r"\d|\.\w+$", str(rows[number][at]))]
    return known[-1] if known else wordy[-1] if wordy else None


def _is_under(image: File, table: File) -> bool:
    return image.name.startswith(table.name.removesuffix(table.basename))


class _Index:
    """Images by each ending of their paths, without regard to case, suffix or leading zeros."""

    def __init__(self, images: list[File]) -> None:
        self._images = images

    @cached_property
    def _endings(self) -> dict[str, list[File]]:
        endings = defaultdict(list)
        for image in self._images:
            names = self._names(image.name)
            for start in range(len(names)):
                endings["/".join(names[start:])].append(image)
        return endings

    def find(self, text: str, table: File) -> tuple[list[File], Rank] | None:
        text = unicodedata.normalize("NFC", text).strip().replace("\\", "/")
        names = self._names(text)
        folder = [name for name in self._names(table.folder + "/x")[:-1] if name]
        for ending in [folder + names] * bool(names) + [names[start:] for start in range(len(names))]:
            if found := self._endings.get("/".join(ending)):
                break
        else:
            return None
        split = split_of(table.name, "other")

        def closeness(image: File) -> tuple[bool, ...]:
            path, spelled = f"/{image.name}", text.rpartition("/")[2]
            return (
                _is_under(image, table),
                split != "other" and split_of(image.folder, "other") == split,
                spelled in (image.basename, image.stem),
                path.lower() == f"/{table.folder}/{text}".replace("//", "/").lower(),
            )

        ranks = list(map(closeness, found))
        best = max(ranks)
        closest = [image for image, rank in zip(found, ranks, strict=True) if rank == best]
        return closest, (min(len(ending), len(names)), best[0], best[1])

    def is_mentioned_in(self, file: File, only_labels: bool) -> bool:
        """Whether a file that cannot be read as a table seems meant as one."""
        try:
            with file.open() as stream:
                start = stream.read(2**16).replace(b"\0", b"").decode("ascii", "replace").lower()
        except READ_ERRORS:
            return file.suffix != ".txt"
        words = set(re.findall(r"[\w.-]+", start))
        headed = not words.isdisjoint(LABEL_COLUMNS)
        if only_labels and not (headed or _SAYS_LABELS.search(file.stem)):
            return False
        labelled = headed and file.suffix != ".txt"
        telling = (word for word in words if labelled or file.suffix == ".csv" or _FILE_SUFFIX.search(word))
        mentions = sum("/".join(self._names(word)) in self._endings for word in telling)
        return mentions > (file.suffix == ".txt")  # A README may well name one picture.

    @staticmethod
    def _names(path: str) -> list[str]:
        *folders, name = path.lower().split("/")
        stem, dot, suffix = name.rpartition(".")
        if dot and (dot + suffix in picture_suffixes() or suffix == "npy"):
            name = stem
        # A spreadsheet takes 007 for a number, and saves it as 7 or 7.0.
        if number := re.fullmatch(r"0*(\d+)(\.0)?", name):
            name = number[1]
        return [each for each in folders if each not in ("", ".", "..")] + [name] if name else []
