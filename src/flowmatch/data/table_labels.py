"""The labels and splits that a set's tables give its images."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from flowmatch.core.errors import UserError, unknown
from flowmatch.core.spelling import option
from flowmatch.data.archives import shards_among
from flowmatch.data.folders import holds_out
from flowmatch.data.source import SPLIT_WORD, Label, SplitName, as_labels, split_of
from flowmatch.data.tables import LABEL_COLUMNS, REMEDY, Rank, Table, column_key

_NO_CLASS_COLUMN = re.compile(
    r".*(width|height|size|text|captions?|prompt|description|url|licen[cs]e|date.*|time.*|seed|hash|path"
    r"|notes?|comments?|photographer|credits?|copyright|split|partition)|id|index|k?fold|unnamed\d*|[xy](min|max)"
)
_SPLITS_TABLE = re.compile(r"(split|partition)s?\.\w+$", re.IGNORECASE)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}


@dataclass(frozen=True)
class TableLabels:
    labels: dict[str, Label] = field(default_factory=dict)  # By the image's name.
    tables: list[Table] = field(default_factory=list)  # Those that gave them.
    notes: list[str] = field(default_factory=list)


def table_labels(tables: list[Table], asked: str | None, folders: Mapping[str, str | None]) -> TableLabels:
    """From the column `asked`, or else one with a usual name, or else the only one that could be classes.

    If there are class folders, `folders` has that of each training image. They stay the classes, and no
    labels are returned, unless a table clearly has better ones.
    """
    columns = {column_key(name): name for table in tables for name in table.columns}
    notes = []
    if asked is not None:
        if (key := column_key(asked)) not in columns:
            raise unknown("labels", asked, ["folders", "leaf", *columns.values()])
    elif not (key := next((key for key in LABEL_COLUMNS if key in columns), "")):
        offers = {column_key(name): table for table in tables for name in _class_columns(table)}
        if not offers:
            return TableLabels()
        key, table = next(iter(offers.items()))
        offer = (
            f"{table.name} has columns that could be classes: {', '.join(columns[key] for key in offers)}."
        )
        remedy = f"Choose one, as with {option('labels', columns[key])}"
        names = set(filter(None, folders.values()))
        if folders and not (len(offers) == 1 and (table.says_labels or shards_among(names) == names)):
            return TableLabels(notes=[f"The classes are the folders. {offer} {remedy}."])
        if len(offers) > 1:
            raise UserError(f"{offer} {remedy}, or use {option('classes', False)}.")

    chosen = [(table, name) for table in tables for name in table.columns if column_key(name) == key]
    contested = bool(folders) and asked is None
    if contested:
        # A row counts once, since "0,cat" in a list of classes seems to name every folder's 0.png.
        named = {row.images[0].name for table, _ in chosen for row in table.rows}
        if 2 * (covered := len(named & folders.keys())) < len(folders):
            cause = f"{chosen[0][0].name} names only {covered:,} of the images"
            return TableLabels(notes=[f"The classes are the folders, since {cause}."])
    if ragged := next((table for table, _ in chosen if table.ragged), None):
        raise UserError(f"{ragged.name} has rows with more cells than its header names. {REMEDY}")
    texts = _by_image(
        (table, [_text(value, table) for value in table.values(name)]) for table, name in chosen
    )
    spellings = _spellings(texts.values())
    if merged := [(text, usual) for text, usual in spellings.items() if text != usual]:
        notes.append(
            f"Labels that differ only in spelling are one class, as {merged[0][0]!r} and {merged[0][1]!r}."
        )
    values = _as_numbers(spellings)
    labels = as_labels([values.get(text) for text in texts.values()], chosen[0][0].name)
    by_image = dict(zip(texts, labels, strict=True))
    if contested and _adds_nothing(by_image, folders):
        return TableLabels()
    if any(label is not None for label in labels):
        notes.insert(0, f"The classes are the column {columns[key]!r} of {chosen[0][0].name}.")
    return TableLabels(by_image, [table for table, _ in chosen], notes)


def table_splits(tables: list[Table]) -> tuple[dict[str, SplitName], list[Table]]:
    """Each image's split, from a column or from such names as train.csv and test.csv; and the tables used."""
    found: list[tuple[Table, list[str]]] = []
    for table in tables:
        columns = ([str(value).strip() for value in table.values(name)] for name in table.columns)
        by_name = [table.name.rpartition("/")[2]] * len(table.rows)
        words = next((texts for texts in columns if _are_splits(set(texts))), by_name)
        if any(map(SPLIT_WORD.search, set(words))):
            found.append((table, words))
    splits: dict[str, SplitName] = {}
    for table, words in found:
        for row, word in zip(table.rows, words, strict=True):
            # An image that is listed in two splits is trained on, and so cannot be held out.
            if len(row.images) == 1 and splits.get(row.images[0].name) != "train":
                splits[row.images[0].name] = split_of(word)
    return (splits, [table for table, _ in found]) if holds_out(set(splits.values())) else ({}, [])


def _adds_nothing(labels: dict[str, Label], folders: Mapping[str, str | None]) -> bool:
    """Whether folders with real names are only given a number each, or all one label."""
    pairs = {(labels[name], folder) for name, folder in folders.items() if name in labels}
    given, names = {label for label, _ in pairs}, {folder for _, folder in pairs}
    numbered = all(isinstance(label, int) for label in given) and len(pairs) == len(given) == len(names)
    return (numbered or len(given) == 1) and len({re.sub(r"\d", "", name or "") for name in names}) > 1


def _are_splits(texts: set[str]) -> bool:
    return holds_out({split_of(text) for text in texts if SPLIT_WORD.fullmatch(text)})


def _class_columns(table: Table) -> list[str]:
    """Those whose values repeat, and are short names or whole numbers."""

    def could_be(values: list[object]) -> bool:
        texts = {str(value).strip() for value in values if value is not None} - {""}
        if any(isinstance(value, list | dict) for value in values) or all(map(SPLIT_WORD.fullmatch, texts)):
            return False
        measured = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?", text) for text in texts)
        wordy = sum(map(len, texts)) > 50 * len(texts)
        return 1 < len(texts) <= len(values) * 2 / 3 and not measured and not wordy

    return [
        name
        for name in table.columns
        if not _NO_CLASS_COLUMN.fullmatch(column_key(name))
        and not (name.isdecimal() and _SPLITS_TABLE.search(table.name))
        and could_be(table.values(name))
    ]


def _text(value: object, table: Table) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        raise UserError(f"{table.name} gives one image several labels, {str(value)[:60]}. {REMEDY}")
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    text = " ".join(re.sub(r"\x1b\[[\d;]*m|[\0-\x08\x0e-\x1f\u200b\ufeff]", "", text).split())
    return "" if text.lower() in _MISSING else text


def _by_image(columns: Iterable[tuple[Table, list[str]]]) -> dict[str, str]:
    """The row that names an image most exactly is its own. Rows that do so equally must agree."""
    claims: dict[str, dict[Rank, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for table, texts in columns:
        for row, text in zip(table.rows, texts, strict=True):
            first, *others = row.images
            if twin := next(
                (each for each in others if (each.folder, each.stem) != (first.folder, first.stem)), None
            ):
                raise UserError(
                    f"A row of {table.name} could mean {first.name} or {twin.name}, "
                    f"so it needs the folder too. {REMEDY}"
                )
            for image in row.images:
                claims[image.name][row.rank][text] = table.name
    found = {}
    for name, ranked in claims.items():
        given = {_folded(text): (text, table) for text, table in ranked[max(ranked)].items() if text}
        if len(given) > 1:
            both = " and ".join(f"{text!r} in {table}" for text, table in list(given.values())[:2])
            raise UserError(f"{name} has several labels: {both}. {REMEDY}")
        found[name] = next((text for text, _ in given.values()), "")
    return found


def _folded(text: str) -> str:
    """Single letters keep their case, since in a set of letters it is the class."""
    return text if len(text) < 2 else unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _spellings(texts: Iterable[str]) -> dict[str, str]:
    """The most common spelling of each label. Of equally common ones it is the plainest."""
    counts = Counter(filter(None, texts))
    ordered = sorted(counts, key=lambda text: (counts[text], text == _folded(text), text))
    usual = {_folded(text): text for text in ordered}
    return {text: usual[_folded(text)] for text in counts}


def _as_numbers(labels: dict[str, str]) -> dict[str, object]:
    """Labels that are all numbers sort as numbers, whether or not a spreadsheet wrote 3 as 3.0."""
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", label) for label in labels.values()):
        return {text: float(label) for text, label in labels.items()}
    return dict(labels)
