"""From a decoded image to upright sRGB pixels of a chosen size and channels.

8-bit pictures stay in Pillow, which is quickest. Deeper values and other channels become planes of floats.
"""

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageColor, ImageStat

from flowmatch.core.errors import UserError
from flowmatch.data.levels import EIGHT_BITS, Ranges, Traits, ValueRange, are_deep, quantize
from flowmatch.data.sizes import Target

SIDEWAYS = (5, 6, 7, 8)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow.
_CUT_OUT = 0.95  # The mean opacity below which a picture is a cut-out. Rounded corners leave more.
_PALE = 0.9  # The brightness above which shapes would vanish on white.


@dataclass(frozen=True)
class Numbers:
    """Images as they were stored, of any type and with any number of channels."""

    values: np.ndarray  # (B, H, W, C)
    alpha: np.ndarray | None = None  # (B, H, W, 1), opaque at the largest value of its unsigned type.
    ranged: bool = True  # False for 8-bit pictures, which always run from 0 to 255.
    profile: bytes | None = None

    @staticmethod
    def of(values: np.ndarray, ranged: bool = True) -> "Numbers":
        """Of an array, in which only four channels of bytes are RGBA."""
        if values.dtype == np.uint8 and values.shape[3] == 4:
            return Numbers(values[..., :3], values[..., 3:], ranged)
        return Numbers(values, None, ranged)


def conform_picture(
    image: Image.Image,
    target: Target,
    name: str,
    orientation: int | None = None,
    extent: tuple[float, ...] | None = None,
) -> tuple[np.ndarray, Traits]:
    """(C, H, W) of an L, LA, RGB, RGBA or CMYK image whose picture fills `extent` (width, height)."""
    channels = 1 if image.mode in ("L", "LA") else 3
    _require_convertible(channels, target, name)
    opacity = ImageStat.Stat(image.getchannel("A")).mean[0] / 255 if image.mode in ("LA", "RGBA") else 1
    traits = Traits(channels, int(opacity < _CUT_OUT), transparent=opacity < 1)
    levels = _conform_levels(image, target, orientation, extent)
    return _signed(levels, EIGHT_BITS) if target.deep else levels, traits


def conform_numbers(
    numbers: Numbers, target: Target, ranges: Ranges, name: str, orientation: int | None = None
) -> tuple[np.ndarray, Traits]:
    """(B, C, H, W). Numbers that 8 bits hold give the very pixels that their picture files would."""
    values, alpha = numbers.values, numbers.alpha
    _, height, width, channels = values.shape
    _require_convertible(channels, target, name)
    value_range = ranges.of(values, name) if numbers.ranged else EIGHT_BITS
    opaque = (0, 255 if alpha is None else np.iinfo(alpha.dtype).max)
    opacity = np.ones(1) if alpha is None else alpha.mean((1, 2, 3)) / opaque[1]
    traits = Traits(
        channels,
        int((opacity < _CUT_OUT).sum()),
        values.dtype if numbers.ranged else None,
        float(values.max()) if values.dtype.name == "uint16" else 0,
        target.rules > 1 and bool(are_deep(values, value_range).any()),
        bool(opacity.min() < 1),
    )
    deep = traits.deep if target.deep is None else target.deep

    def as_stored(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
        if not deep:
            return quantize(values, value_range)
        return _signed(values, value_range).clip(-1, 1) if target.clipped else _signed(values, value_range)

    images = as_stored(values, value_range)
    untouched = alpha is None and not numbers.profile and orientation not in _UPRIGHT
    if untouched and target.size in (None, (height, width)) and target.channels in (None, channels):
        return images.transpose(0, 3, 1, 2), traits
    if alpha is not None:
        images = np.concatenate([images, as_stored(alpha, opaque)], 3)

    def conform(image: np.ndarray) -> np.ndarray:
        if deep:
            return _conform_planes(image, channels, numbers.profile, target, orientation)
        if channels not in (1, 3):
            planes = _conform_planes(_signed(image, EIGHT_BITS), channels, None, target, orientation)
            return quantize(planes, (-1, 1))
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        picture.info["icc_profile"] = numbers.profile
        return _conform_levels(picture, target, orientation, None)

    return np.stack([conform(image) for image in images]), traits


def _require_convertible(channels: int, target: Target, name: str) -> None:
    if target.channels not in (None, channels, *((1, 3, 4) if channels in (1, 3) else ())):
        raise channel_mismatch(name, channels, target.channels or channels)


def channel_mismatch(name: str, channels: int, needed: int) -> UserError:
    return UserError(
        f"{name} has {channels} channel{'s' * (channels > 1)}, and cannot be converted to {needed}. "
        "Give images that all have the channels that are needed."
    )


def _signed(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """float32, with `value_range` at -1 and 1."""
    low, high = value_range
    wide = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    return ((wide - (low + high) / 2) / ((high - low) / 2)).astype(np.float32, copy=False)


def _conform_levels(
    image: Image.Image, target: Target, orientation: int | None, extent: tuple[float, ...] | None
) -> np.ndarray:
    """Shrinking comes first, so that turning, colour management and blending touch few pixels."""
    profile = image.info.get("icc_profile")
    image = _framed(image, target, orientation, extent)
    alpha = image.getchannel("A") if image.mode in ("LA", "RGBA") else None
    if alpha is not None:
        image = image.convert(image.mode.removesuffix("A"))
    mode = "L" if (target.channels or len(image.getbands())) == 1 else "RGB"
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != mode:
        image = image.convert(mode)
    if target.channels == 4:
        image, alpha = Image.merge("RGBA", [*image.split(), alpha or Image.new("L", image.size, 255)]), None
    height, width = target.size or (image.height, image.width)
    if alpha is not None or image.size != (width, height):
        pale = alpha is not None and _is_pale(np.asarray(image.convert("L")) / 255, np.asarray(alpha) / 255)
        canvas = Image.new(image.mode, (width, height), 0 if target.channels == 4 else _behind(target, pale))
        canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2), alpha)
        image = canvas
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1).transpose(2, 0, 1)


def _conform_planes(
    image: np.ndarray, channels: int, profile: bytes | None, target: Target, orientation: int | None
) -> np.ndarray:
    """As `_conform_levels`, for (H, W, C) in [-1, 1]. A plane after the first `channels` is alpha."""
    planes = (image.transpose(2, 0, 1) + 1) / 2
    resized = target.size is not None and _frame(target, orientation) != image.shape[1::-1]
    if weighted := resized and len(planes) > channels:
        planes[:-1] *= planes[-1]  # So that the colour under transparency does not bleed into edges.
    planes = np.stack([np.asarray(_framed(Image.fromarray(plane), target, orientation)) for plane in planes])
    if weighted:
        planes[:-1] /= np.maximum(planes[-1], 1e-6)
    planes = planes.clip(0, 1) if target.clipped else planes
    colour, alpha = planes[:channels], planes[channels:]
    if profile and channels in (1, 3):
        colour = _planes_in_srgb(colour, profile)

    if channels not in (1, 3):
        planes, behind = colour, np.float32(target.background != "black")
    elif target.channels == 4:
        rgb = np.broadcast_to(colour, (3, *colour.shape[1:]))
        planes, behind = np.concatenate([rgb, alpha if len(alpha) else np.ones_like(rgb[:1])]), np.float32(0)
    else:
        grey = colour if channels == 1 else np.tensordot(_LUMA, colour, 1)[None]
        is_grey = (target.channels or channels) == 1
        planes = grey if is_grey else np.broadcast_to(colour, (3, *colour.shape[1:]))
        name = _behind(target, len(alpha) > 0 and _is_pale(grey, alpha))
        behind = np.float32(ImageColor.getcolor(name, "L" if is_grey else "RGB")) / 255  # type: ignore[arg-type]
        if len(alpha):
            planes = alpha * planes + (1 - alpha) * np.reshape(behind, (-1, 1, 1))
    _, height, width = planes.shape
    canvas = np.full((len(planes), *(target.size or (height, width))), np.reshape(behind, (-1, 1, 1)))
    top, left = (canvas.shape[1] - height) // 2, (canvas.shape[2] - width) // 2
    canvas[:, top : top + height, left : left + width] = planes
    return 2 * (canvas.clip(0, 1) if target.clipped else canvas) - 1


def _is_pale(grey: np.ndarray, alpha: np.ndarray) -> bool:
    """Whether a picture in [0, 1] has transparency, and what shows of it is nearly white."""
    return bool(alpha.min() < 0.99 and (grey * alpha).sum() > _PALE * alpha.sum())


def _behind(target: Target, pale: bool) -> str:
    return target.background or ("black" if pale and target.rules > 1 else "white")


def _frame(target: Target, orientation: int | None) -> tuple[int, int]:
    """The target's (width, height), as the image is stored."""
    assert target.size
    return target.size if orientation in SIDEWAYS else target.size[::-1]


def _framed(
    image: Image.Image, target: Target, orientation: int | None, extent: tuple[float, ...] | None = None
) -> Image.Image:
    """Upright, and scaled in proportion to cover the target and lose the overhang, or to lie within it."""
    width, height = extent or image.size
    if target.size and (frame := _frame(target, orientation)) != (width, height):
        box = (0.0, 0.0, width, height)
        scales = frame[0] / width, frame[1] / height
        if target.fit == "crop":
            left = max(0, width - frame[0] / max(scales)) / 2
            top = max(0, height - frame[1] / max(scales)) / 2
            box = (left, top, width - left, height - top)
        else:
            frame = (max(1, round(width * min(scales))), max(1, round(height * min(scales))))
        image = image.resize(frame, Image.Resampling.LANCZOS, box, reducing_gap=3)
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or is meant for another mode, which viewers ignore too."""
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None


def _planes_in_srgb(planes: np.ndarray, profile: bytes) -> np.ndarray:
    """Grey or colour (C, H, W) in [0, 1]. Pillow manages colour only in 8 bits."""
    from imagecodecs import CmsError, cms_profile, cms_transform

    with suppress(CmsError):
        pixels = np.ascontiguousarray(planes.transpose(1, 2, 0))
        space, pixels = ("rgb", pixels) if len(planes) == 3 else ("gray", pixels[..., 0])
        converted = cms_transform(pixels, profile, cms_profile("srgb"), colorspace=space, outcolorspace="rgb")
        return converted.transpose(2, 0, 1)[: len(planes)].clip(0, 1)
    return planes
