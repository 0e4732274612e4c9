"""From a tensor back to a file, in the range and depth in which images were read."""

import io
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin
from torch import Tensor

from flowmatch.core.pictures import png, png_text
from flowmatch.core.pixels import to_levels
from flowmatch.data.deep_files import TIFF_STARTS
from flowmatch.data.levels import PixelFormat

_PNG_HEADER = 33  # The bytes of the signature and the first chunk, which text may follow.


def encode_image(
    image: Tensor, pixel_format: PixelFormat | None = None, text: Mapping[str, str] | None = None
) -> tuple[bytes, str]:
    """The file of an image (C, H, W) in [-1, 1], with `text` as its metadata, and its suffix.

    Grey, colour and RGBA images of 8 or 16 bits become ".png", and all others ".tif". `read_image` with
    the same `pixel_format` gives the values back. A deep format clips only what its type cannot hold.
    """
    pixel_format = pixel_format or PixelFormat()
    alpha = pixel_format.alpha and len(image) == 4
    is_picture = alpha or len(image) in (1, 3)
    if is_picture and not pixel_format.deep:
        return png(image, text), ".png"
    values = _stored(image.detach().cpu(), pixel_format, alpha)
    if is_picture and values.dtype == np.uint16:
        return _deep_png(values, text or {}), ".png"
    return _tiff(values, text or {}), ".tif"


def read_text(path: Path) -> dict[str, str]:
    """The `text` that `encode_image` stored. It is empty for any other file, and for a damaged one."""
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in TIFF_STARTS
        if is_tiff:
            from tifffile import TiffFile

            with TiffFile(path) as tiff:
                stored = dict(json.loads(tiff.pages.first.description))
        else:
            with Image.open(path, formats=["PNG"]) as image:
                stored = image.info
    except Exception:  # Both libraries report damage with many unrelated types.
        return {}
    return {key: str(value) for key, value in stored.items() if isinstance(value, str)}


def _stored(image: Tensor, pixel_format: PixelFormat, alpha: bool) -> np.ndarray:
    """(H, W, C) in the format's type."""
    if not pixel_format.deep:
        return to_levels(image).permute(1, 2, 0).contiguous().numpy()
    shares = (image.double().permute(1, 2, 0).contiguous().numpy() + 1) / 2
    values = pixel_format.black + shares * (pixel_format.white - pixel_format.black)
    dtype = np.dtype(pixel_format.dtype)
    if dtype.kind == "f":
        return values.astype(dtype)
    if alpha and dtype == np.uint16:
        values[..., 3] = shares[..., 3] * 65535  # In a PNG, alpha spans the type whatever the colours do.
    return values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _deep_png(values: np.ndarray, text: Mapping[str, str]) -> bytes:
    from imagecodecs import png_encode

    content, chunks = bytes(png_encode(values, level=1)), io.BytesIO()
    for kind, data, _ in png_text(text).chunks:
        PngImagePlugin.putchunk(chunks, kind, data)
    return content[:_PNG_HEADER] + chunks.getvalue() + content[_PNG_HEADER:]


def _tiff(values: np.ndarray, text: Mapping[str, str]) -> bytes:
    """One page, in which no channel is marked as alpha."""
    from tifffile import imwrite

    channels = values.shape[2]
    imwrite(
        file := io.BytesIO(),
        values[..., 0] if channels == 1 else values,
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig=None if channels == 1 else "contig",
        extrasamples=None if channels in (1, 3) else ["unspecified"] * (channels - 1),
        description=json.dumps(dict(text)),
        metadata=None,
    )
    return file.getvalue()
