"""From a CSV, JSON or Parquet file to rows of cells, before anything is known of what they mean."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from flowmatch.data.limits import MAX_TABLE_BYTES
from flowmatch.data.listing import File

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet")

Grid = Sequence[Sequence[object]]

_PAIR = ["file_name", "value"]


def read_grids(file: File) -> list[Grid]:
    """Each way to see the file as a table. A ValueError says why there is none."""
    if file.size > MAX_TABLE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB")
    if file.suffix == ".parquet":
        return [_parquet(file)]
    try:
        text = read_text(file)
        if file.suffix not in (".json", ".jsonl", ".ndjson"):
            return [_delimited(text)]
        values = list(_json_values(text))
        return list(_json_grids(values[0] if len(values) == 1 else values))
    except UnicodeDecodeError as error:
        raise ValueError('it is not UTF-8 text, which spreadsheets call "CSV UTF-8"') from error
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not JSON ({error.msg})") from error
    except csv.Error as error:
        raise ValueError(f"its quotes or separators are broken ({error})") from error


def read_text(file: File) -> str:
    with file.open() as stream:
        return stream.read().decode("utf-8-sig")


def _parquet(file: File) -> Grid:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        with file.open() as stream:
            columns = ParquetFile(stream).read(use_threads=False).to_pydict()
    except ArrowException as error:
        raise ValueError(str(error).rstrip(".")) from error
    return [list(columns), *zip(*columns.values(), strict=True)]


def _delimited(text: str) -> Grid:
    """The separator is the one that splits the most lines into equally many cells."""

    def rows(separator: str, text: str, strict: bool) -> Iterator[list[str]]:
        lines = (
            line.strip() + "\n" if separator == " " else line for line in io.StringIO(text, newline=None)
        )
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def agreement(separator: str) -> float:
        widths = Counter(len(row) for row in islice(rows(separator, text[: 2**16], False), 200) if row[1:])
        return max(widths.values(), default=0) / (3 if separator == " " else 1)

    # A space after a closing quote is harmless, but a quote that never closes would swallow the rest.
    return list(rows(max("\t;,| ", key=agreement), re.sub(r'" +(?=[,;\t\r\n])', '"', text), True))


def _json_values(text: str) -> Iterator[object]:
    """One value or many, so that JSON and JSON Lines read alike under either suffix."""
    decoder, start, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while found := start.search(text, end):
        value, end = decoder.raw_decode(text, found.start())
        yield value


def _json_grids(value: Any, depth: int = 0) -> Iterator[Grid]:
    if isinstance(value, list):
        if value and all(isinstance(item, dict) for item in value):
            header = list({key: None for item in value for key in item})[:256]
            yield [header, *([item.get(key) for key in header] for item in value)]
        elif value and all(isinstance(item, list) for item in value):
            yield value
    elif isinstance(value, dict):
        items = list(value.values())
        if all(isinstance(item, dict) for item in items):  # A record for each file.
            yield from _json_grids([{_PAIR[0]: key} | item for key, item in value.items()])
            if len(items) <= 256 and items and all(item.keys() == items[0].keys() for item in items):
                yield [list(value), *([item[row] for item in items] for row in items[0])]  # pandas' columns.
        elif all(isinstance(item, list) for item in items):  # Columns, or the files of each class.
            if len({len(item) for item in items}) == 1:
                yield [list(value), *zip(*items, strict=True)]
            yield [_PAIR, *([name, key] for key, names in value.items() for name in names)]
        else:  # One record.
            yield [list(value), items]
        yield [_PAIR, *value.items()]
        if not depth and len(items) <= 16:  # The table may be one entry, as in StyleGAN's dataset.json.
            for key, item in value.items():
                for grid in _json_grids(item, 1):
                    pairs = key == "labels" and (grid is item or grid[0] is _PAIR) and len(grid[0]) == 2
                    yield [[_PAIR[0], "label"], *grid[grid is not item :]] if pairs else grid
