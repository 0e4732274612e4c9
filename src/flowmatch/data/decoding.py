"""From one image file to its pixels."""

import io
import re
import struct
import zlib
from functools import cache
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from flowmatch.core.errors import UserError
from flowmatch.data.conforming import SIDEWAYS, Numbers, conform_numbers, conform_picture
from flowmatch.data.deep_files import TIFF_STARTS, is_deep_colour_png, read_png, read_tiff
from flowmatch.data.levels import Ranges, Traits
from flowmatch.data.limits import MAX_PIXELS
from flowmatch.data.sizes import Size, Target

# Pillow only recognises these, or hands them to another program.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
# Formats with a signature strong enough to trust in a file of any name. Trying them first is also faster.
COMMON_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "GIF")

_HEIF_START = re.compile(rb"(?s)....ftyp(he[iv][cxms]|mif1|msf1)")
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableError(Exception):
    """One image cannot be decoded. The message is the reason, worded to follow the file's name."""


class Decoded(NamedTuple):
    pixels: np.ndarray  # (C, H, W), as the target asks.
    size: Size  # Upright, before resizing.
    traits: Traits
    identity: bytes = b""  # The same for copies of one picture, whatever the target and their metadata.


@cache
def picture_formats() -> tuple[str, ...]:
    """The names of the formats that are read, after setting Pillow up to read them."""
    Image.init()
    if "HEIF" not in Image.OPEN:
        Image.register_open("HEIF", _open_heif, lambda start: bool(_HEIF_START.match(start)))
        Image.register_extensions("HEIF", [".heic", ".heics", ".heif", ".heifs", ".hif"])
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return tuple(name for name in dict.fromkeys([*COMMON_FORMATS, *Image.ID]) if name not in _NOT_PICTURES)


def _open_heif(file: IO[bytes], name: str | bytes) -> ImageFile.ImageFile:
    """The wheels of pillow-heif bundle a GPL library, so only a HEIC file loads it, and it can be removed."""
    from pillow_heif import HeifImageFile

    return HeifImageFile(file, name)


@cache
def picture_suffixes() -> frozenset[str]:
    """Lower-case suffixes, with the dot, of the files that are expected to be images."""
    formats = {*picture_formats(), "MPO"}
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in formats)


def decode(content: bytes, target: Target, ranges: Ranges, name: str, identified: bool = False) -> Decoded:
    """Decode a file's first frame. Damage raises UnreadableError; a missing value range, UserError."""
    try:
        stored, orientation, size, extent, scan = _load(content, target)
        pixels, traits = conform(stored, target, ranges, name, orientation, extent)
        identity = identity_of(scan or _raw(stored), size) if identified else b""
    except (UserError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableError("not an image, or its header is damaged") from error
    except ImportError as error:
        raise UnreadableError(f"in a format that needs the package {error.name}") from error
    # Pillow's plugins report damage with a dozen unrelated types.
    except Exception as error:
        raise UnreadableError(f"damaged or cut off ({error})") from error
    return Decoded(pixels, size[::-1] if orientation in SIDEWAYS else size, traits, identity)


def conform(
    stored: Image.Image | Numbers,
    target: Target,
    ranges: Ranges,
    name: str,
    orientation: int | None = None,
    extent: tuple[float, ...] | None = None,
) -> tuple[np.ndarray, Traits]:
    """(C, H, W) of one image."""
    if isinstance(stored, Image.Image):
        return conform_picture(stored, target, name, orientation, extent)
    pixels, traits = conform_numbers(stored, target, ranges, name, orientation)
    return pixels[0], traits


def from_pillow(image: Image.Image) -> Image.Image | Numbers:
    """`image` in a form that `conform` takes. Pillow's own conversion would clip deep grey images."""
    if image.mode[0] in "IF":
        values = np.asarray(image)[None, ..., None]
        if image.format == "PPM" and image.mode == "I":  # Pillow widens 16-bit PGM to 32 bits.
            values = values.astype(np.uint16)
        key = image.info.get("transparency")
        alpha = None if key is None else (values != key) * np.uint8(255)
        return Numbers(values, alpha, profile=image.info.get("icc_profile"))
    if image.mode == "CMYK":
        return image
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + ("A" if image.has_transparency_data else "")
    return image if image.mode == mode else image.convert(mode)


def identity_of(values: bytes | memoryview, size: tuple[int, ...]) -> bytes:
    """Eight bytes. Two checksums are several times quicker than a hash, and a clash loses one test image."""
    return struct.pack("II", zlib.crc32(values, size[0]), zlib.adler32(values, size[1]))


class _Loaded(NamedTuple):
    stored: Image.Image | Numbers
    orientation: int | None
    size: Size  # As stored.
    extent: tuple[float, ...] | None = None  # Of the picture, in a JPEG that was decoded smaller.
    scan: memoryview | None = None  # A JPEG's bytes after its metadata.


def _load(content: bytes, target: Target) -> _Loaded:
    if target.rules > 1 and content.startswith(TIFF_STARTS) and (page := read_tiff(content)):
        return _Loaded(*page, page[0].values.shape[1:3])
    file = io.BytesIO(content)
    image = Image.open(file, formats=picture_formats())
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    scan = memoryview(content)[file.tell() :] if image.format in ("JPEG", "MPO") else None
    whole = image.size
    # JPEG can decode straight to 1/8 of its size. Stopping at twice the target leaves room to antialias.
    draft = target.size and image.draft(None, (2 * max(target.size),) * 2)
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    width, height = whole if draft else image.size
    if target.rules > 1 and is_deep_colour_png(content):
        return _Loaded(read_png(content, image.info.get("icc_profile")), orientation, (height, width))
    return _Loaded(from_pillow(image), orientation, (height, width), draft[1][2:] if draft else None, scan)


def _raw(stored: Image.Image | Numbers) -> bytes:
    if isinstance(stored, Image.Image):
        return stored.tobytes()
    return stored.values.tobytes() + (b"" if stored.alpha is None else stored.alpha.tobytes())
