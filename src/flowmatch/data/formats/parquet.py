"""Parquet in the Hugging Face layout: a column of encoded images, and class names in the metadata."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from flowmatch.core.errors import UserError, unknown
from flowmatch.data.listing import File, reported
from flowmatch.data.reading import Reading
from flowmatch.data.source import (
    CHUNK_BYTES,
    CHUNK_IMAGES,
    IMAGE_KEYS,
    LABEL_KEYS,
    Part,
    Source,
    SplitName,
    as_labels,
    split_of,
)

if TYPE_CHECKING:
    from pyarrow import Schema
    from pyarrow.parquet import ParquetFile

DESCRIPTION = "Parquet files"


def select(files: list[File]) -> list[File]:
    return [file for file in files if is_shard(file.name)]


def is_shard(name: str) -> bool:
    return name.lower().endswith(".parquet") and name.rpartition("/")[2] != "metadata.parquet"


def read(selected: list[File], files: list[File], reading: Reading) -> Source:
    if rivals := rival_folders(file.name for file in selected):
        raise UserError(
            f"Found several Parquet sets, in {rivals[0] or '.'}/ and {rivals[1] or '.'}/. "
            "Give the folder of one."
        )
    parts = []
    class_names: list[str] = []
    for file, split in zip(selected, _splits([file.name for file in selected]), strict=True):
        with _opened(file) as table:
            chunks = partial(_chunks, file, _image_column(table.schema_arrow, file))
            names = _class_names(table.schema_arrow)
            labels = None
            if reading.classes and (column := _label_column(table.schema_arrow, list(names), reading.labels)):
                labels = as_labels(table.read([column], use_threads=False)[0].to_pylist(), file.name)
                class_names = names.get(column, class_names)
            parts.append(Part(split, table.metadata.num_rows, chunks, labels))
    return Source(parts, class_names)


def rival_folders(names: Iterable[str]) -> list[str]:
    """Folders that each hold the same split, and so are different sets. It is empty for one set."""
    names = list(names)
    folders: dict[SplitName, dict[str, None]] = {}
    for name, split in zip(names, _splits(names), strict=True):
        folders.setdefault(split, {})[name.rpartition("/")[0]] = None
    return next((list(found) for split, found in folders.items() if split != "other" and len(found) > 1), [])


def holds_images(file: File) -> bool:
    with _opened(file) as table:
        return bool(_byte_columns(table.schema_arrow))


def _splits(names: list[str]) -> list[SplitName]:
    # Beside files that name their split, those that do not are such splits as "extra" and "unlabeled".
    named = any(split_of(name, "other") == "train" for name in names)
    return [split_of(name, "other" if named else "train") for name in names]


@contextmanager
def _opened(file: File) -> Iterator["ParquetFile"]:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    with reported(file, ArrowException), file.open() as stream:
        # Without these options a whole row group is held in memory, and that can be the whole file.
        yield ParquetFile(stream, pre_buffer=False, buffer_size=CHUNK_BYTES)


def _byte_columns(schema: "Schema") -> dict[str, bool]:
    """Their paths, which `datasets` nests in {bytes, path} structures, and whether each is named "image"."""
    from pyarrow import types

    return {
        leaf.name: field.name.lower() in IMAGE_KEYS
        for field in schema
        for leaf in field.flatten()
        if types.is_binary(leaf.type) or types.is_large_binary(leaf.type) or types.is_binary_view(leaf.type)
    }


def _image_column(schema: "Schema", file: File) -> str:
    if not (columns := _byte_columns(schema)):
        raise UserError(
            f"{file.name} has no column of encoded images, only {', '.join(schema.names[:8])}. "
            "Store each image file's bytes in a column named 'image'."
        )
    return max(columns, key=columns.__getitem__)


def _class_names(schema: "Schema") -> dict[str, list[str]]:
    """The names of each ClassLabel column's classes."""
    match json.loads((schema.metadata or {}).get(b"huggingface", b"{}")):
        case {"info": {"features": dict(features)}}:
            return {
                column: list(map(str, feature["names"]))
                for column, feature in features.items()
                if isinstance(feature, dict) and isinstance(feature.get("names"), list)
            }
    return {}


def _label_column(schema: "Schema", declared: list[str], asked: str | None) -> str | None:
    from pyarrow import types

    flat = {field.name.lower(): field.name for field in schema if not types.is_nested(field.type)}
    if asked is not None:
        if asked.lower() not in flat:
            raise unknown("column", asked, flat.values())
        return flat[asked.lower()]
    return next((flat[name.lower()] for name in (*LABEL_KEYS, *declared) if name.lower() in flat), None)


def _chunks(file: File, column: str) -> Iterator[list[File]]:
    with _opened(file) as table:
        step = max(1, min(CHUNK_IMAGES, CHUNK_BYTES * table.metadata.num_rows // file.size))
        row = 0
        for batch in table.iter_batches(step, columns=[column], use_threads=False):
            cells = batch[0] if column in batch.schema.names else batch[0].flatten()[0]
            contents = [content or b"" for content in cells.to_pylist()]
            yield [
                File(f"{file.name}, row {number}", len(content), partial(io.BytesIO, content))
                for number, content in enumerate(contents, row)
            ]
            row += len(contents)
