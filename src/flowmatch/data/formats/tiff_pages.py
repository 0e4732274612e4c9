"""The pages of a TIFF as files of their own. Their bytes are copied, not decoded, so no depth is lost."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import IO

from PIL import TiffTags
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Directory

from flowmatch.core.errors import UserError
from flowmatch.data.limits import MAX_IMAGE_BYTES
from flowmatch.data.listing import READ_ERRORS, File

SUFFIXES = (".tif", ".tiff")

_ERRORS = (*READ_ERRORS, SyntaxError, KeyError, TypeError, OverflowError, struct.error)
_REDUCED_OR_MASK = 0b101
_CHANNELS = re.compile(r'^channels=(\d+)|SizeC="(\d+)"', re.MULTILINE)
# These describe the pixels. Others may point into the rest of the file.
_KEPT_TAGS = (
    *(256, 257, 258, 259, 262, 266, 274, 277, 278, 280, 281, 284, 292, 293, 317, 320, 322, 323),
    *(338, 339, 347, 529, 530, 531, 532, 34675),
)


def page_offsets(file: File) -> list[int]:
    """Where each full picture's directory starts. Damage is left for decoding to report."""
    offsets: list[int] = []
    seen, channels = set(), 1
    try:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            header = _header(stream)
            offset = Directory(header).next
            while offset and offset not in seen:
                seen.add(offset)
                offsets.append(offset)
                tags = _directory(stream, header, offset)
                if len(seen) == 1 and (stated := _CHANNELS.search(str(tags.get(Tag.ImageDescription, "")))):
                    channels = int(stated[1] or stated[2]) // tags.get(Tag.SamplesPerPixel, 1)
                if len(seen) > 1 and tags.get(Tag.NewSubfileType, 0) & _REDUCED_OR_MASK:
                    offsets.pop()
                offset = tags.next if Tag.ImageWidth in tags else 0
    except (*_ERRORS, ZeroDivisionError):
        pass
    if channels > 1 and len(offsets) > 1:
        raise UserError(
            f"The pages of {file.name} are {channels} channels, not separate images. "
            "Save the images as one array shaped (N, C, H, W), or save one channel alone."
        )
    return offsets


def pages(file: File, offsets: list[int]) -> Iterator[File]:
    """A page that cannot be copied is empty, and so is skipped and named like any damaged image."""
    with file.open() as stream:
        header = _header(stream)
        for number, offset in enumerate(offsets, 1):
            try:
                content = _alone(stream, header, offset)
            except _ERRORS:
                content = b""
            yield File(f"{file.name}, page {number}", len(content), partial(io.BytesIO, content))


def _header(stream: IO[bytes]) -> bytes:
    start = stream.read(8)
    return start + stream.read(8) if 43 in start[2:4] else start  # 43 marks a BigTIFF.


def _directory(stream: IO[bytes], header: bytes, offset: int) -> Directory:
    tags = Directory(header)
    stream.seek(offset)
    tags.load(stream)
    return tags


def _alone(stream: IO[bytes], header: bytes, offset: int) -> bytes:
    tags, copy = _directory(stream, header, offset), Directory(prefix=header[:2])
    for tag in _KEPT_TAGS:
        if tag in tags:
            copy[tag] = tags[tag]
    tiled = Tag.TileOffsets in tags
    starts, sizes = (
        (Tag.TileOffsets, Tag.TileByteCounts) if tiled else (Tag.StripOffsets, Tag.StripByteCounts)
    )
    if sum(tags[sizes]) > MAX_IMAGE_BYTES:
        return b""
    pieces = []
    for start, size in zip(tags[starts], tags[sizes], strict=True):
        stream.seek(start)
        pieces.append(stream.read(size))
    copy.tagtype[starts] = copy.tagtype[sizes] = TiffTags.LONG
    copy[sizes] = tuple(map(len, pieces))
    copy[starts] = tuple(accumulate(map(len, pieces[:-1]), initial=0))
    if tiled:  # Pillow moves only the offsets of strips past the directory.
        end = copy.save(io.BytesIO())
        copy[starts] = tuple(end + start for start in copy[starts])
    content = io.BytesIO()
    copy.save(content)
    return b"".join([content.getvalue(), *pieces])
