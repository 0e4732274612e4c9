"""From one image file to upright, opaque, 8-bit sRGB pixels of a chosen size."""

import io
from functools import cache, lru_cache
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from flowmatch.core.errors import UserError
from flowmatch.data.levels import ValueRange, quantize
from flowmatch.data.limits import MAX_PIXELS
from flowmatch.data.sizes import Fit, Size, Target

# Pillow only recognises these, or hands them to another program.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
# Formats with a signature strong enough to trust in a file of any name. Trying them first is also faster.
COMMON_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "GIF")

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableError(Exception):
    """One image cannot be decoded. The message is the reason, worded to follow the file's name."""


class Decoded(NamedTuple):
    levels: np.ndarray  # (C, H, W) uint8
    size: Size  # Upright, before resizing.
    channels: int  # Before conversion.


@cache
def picture_formats() -> tuple[str, ...]:
    """The names of the formats that are read, after setting Pillow up to read them."""
    from pi_heif import register_heif_opener

    register_heif_opener()
    Image.init()
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return tuple(name for name in dict.fromkeys([*COMMON_FORMATS, *Image.ID]) if name not in _NOT_PICTURES)


@cache
def picture_suffixes() -> frozenset[str]:
    """Lower-case suffixes, with the dot, of the files that are expected to be images."""
    formats = {*picture_formats(), "MPO"}
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in formats)


def decode(file: IO[bytes], target: Target, value_range: ValueRange | None, name: str) -> Decoded:
    """Decode the first frame of `file`. Damage raises UnreadableError; a missing value range, UserError."""
    try:
        image: Image.Image = Image.open(file, formats=picture_formats())
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        stored = image.size
        # JPEG can decode straight to 1/8 of its size. Stopping at twice the target leaves room to antialias.
        draft = target.size and image.draft(None, (2 * max(target.size),) * 2)
        image.load()
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        width, height = stored if draft else image.size
        image = in_eight_bits(image, value_range, name)
        levels = conform(image, target, orientation, draft[1][2:] if draft else None)
    except (UserError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableError("not an image, or its header is damaged") from error
    # Pillow's plugins report damage with a dozen unrelated types.
    except Exception as error:
        raise UnreadableError(f"damaged or cut off ({error})") from error
    size = (width, height) if orientation in _SIDEWAYS else (height, width)
    return Decoded(levels, size, 1 if image.mode in ("L", "LA") else 3)


def conform(
    image: Image.Image,
    target: Target,
    orientation: int | None = None,
    extent: tuple[float, ...] | None = None,
) -> np.ndarray:
    """(C, H, W) levels of an L, LA, RGB, RGBA or CMYK image whose picture fills `extent` (width, height).

    Shrinking comes first, so that turning, colour management and blending touch few pixels.
    """
    profile = image.info.get("icc_profile")
    if target.size:
        height, width = target.size
        frame = (height, width) if orientation in _SIDEWAYS else (width, height)
        image = _resized(image, extent or image.size, frame, target.fit)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    alpha = image.getchannel("A") if image.mode in ("LA", "RGBA") else None
    if alpha is not None:
        image = image.convert(image.mode.removesuffix("A"))
    mode = "L" if (target.channels or len(image.getbands())) == 1 else "RGB"
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != mode:
        image = image.convert(mode)
    height, width = target.size or (image.height, image.width)
    if alpha is not None or image.size != (width, height):
        canvas = Image.new(mode, (width, height), target.background)
        canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2), alpha)
        image = canvas
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1).transpose(2, 0, 1)


def conform_levels(levels: np.ndarray, target: Target) -> np.ndarray:
    """As `conform`, for uint8 (H, W, C)."""
    return conform(Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels), target)


def in_eight_bits(image: Image.Image, value_range: ValueRange | None, name: str) -> Image.Image:
    """`image` in a mode that `conform` takes. Pillow's own conversion would clip deep grey images."""
    if image.mode[0] in "IF":
        values = np.asarray(image)
        if image.format == "PPM" and image.mode == "I":  # Pillow widens 16-bit PGM to 32 bits.
            values = values.astype(np.uint16)
        grey = Image.fromarray(quantize(values, value_range, name))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        grey.info["icc_profile"] = image.info.get("icc_profile")
        return grey
    if image.mode == "CMYK":
        return image
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + ("A" if image.has_transparency_data else "")
    return image if image.mode == mode else image.convert(mode)


def _resized(image: Image.Image, extent: tuple[float, ...], frame: tuple[int, int], fit: Fit) -> Image.Image:
    """Scale in proportion, to cover `frame` and lose the overhang, or to lie within it."""
    width, height = extent
    if (width, height) == frame:
        return image
    box = (0.0, 0.0, width, height)
    scales = frame[0] / width, frame[1] / height
    if fit == "crop":
        left, top = max(0, width - frame[0] / max(scales)) / 2, max(0, height - frame[1] / max(scales)) / 2
        box = (left, top, width - left, height - top)
    else:
        frame = (max(1, round(width * min(scales))), max(1, round(height * min(scales))))
    return image.resize(frame, Image.Resampling.LANCZOS, box, reducing_gap=3)


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or is meant for another mode, which viewers ignore too."""
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
