"""Image files, whose folders or tables name their splits and classes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from PIL import Image

from flowmatch.data.arranging import arrange
from flowmatch.data.decoding import COMMON_FORMATS, picture_suffixes
from flowmatch.data.formats import tiff_pages
from flowmatch.data.listing import READ_ERRORS, File
from flowmatch.data.reading import Reading
from flowmatch.data.source import CHUNK_BYTES, CHUNK_IMAGES, Source, counted

DESCRIPTION = "image files"

# Annotations can be as many as the images, so they are not opened to see what they are.
_OTHER_SUFFIXES = {".txt", ".json", ".xml", ".csv", ".md", ".parquet", ".npy", ".npz", ".gz", ".zip"}


def select(files: list[File]) -> list[File]:
    return [
        file
        for file in files
        if file.suffix not in _OTHER_SUFFIXES
        and (file.suffix in picture_suffixes() or _starts_like_an_image(file))
    ]


def read(selected: list[File], files: list[File], reading: Reading) -> Source:
    tiffs = (file for file in selected if file.suffix in tiff_pages.SUFFIXES)
    stacks = {file.name: offsets for file in tiffs if len(offsets := tiff_pages.page_offsets(file)) > 1}

    def images(files: list[File]) -> Iterator[File]:
        for file in files:
            yield from tiff_pages.pages(file, stacks[file.name]) if file.name in stacks else [file]

    pages = {name: len(offsets) for name, offsets in stacks.items()}
    source = arrange(selected, files, reading, lambda files: in_chunks(images(files)), pages)
    notes = [f"Each page of {counted(len(stacks), 'multi-page TIFF')} is an image."] if stacks else []
    return replace(source, notes=[*source.notes, *notes])


def in_chunks(files: Iterable[File]) -> Iterator[list[File]]:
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


def _starts_like_an_image(file: File) -> bool:
    """Downloads often lose their suffix or gain an odd one."""
    try:
        with file.open() as stream:
            start = stream.read(16)
    except READ_ERRORS:
        return False
    return any(accept(start) for name in COMMON_FORMATS if (accept := Image.OPEN[name][1]))
