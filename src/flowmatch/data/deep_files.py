"""The files that Pillow would drop to 8 bits or refuse: 16-bit colour PNGs, and TIFFs of numbers."""

import io
import logging

import numpy as np
from PIL import ExifTags, Image

from flowmatch.data.conforming import Numbers
from flowmatch.data.limits import MAX_IMAGE_BYTES, MAX_PIXELS

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Both would print warnings, without naming the file, about images that decode well. Damage still raises.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def is_deep_colour_png(content: bytes) -> bool:
    """The header's bit depth and colour type stand at fixed places. Pillow keeps plain grey whole."""
    return content.startswith(b"\x89PNG") and content[24] == 16 and content[25] != 0


def read_png(content: bytes, profile: bytes | None) -> Numbers:
    from imagecodecs import png_decode

    values = png_decode(content)[None]
    if values.shape[3] == 3:
        return Numbers(values, profile=profile)
    return Numbers(values[..., :-1], values[..., -1:], profile=profile)


def read_tiff(content: bytes) -> tuple[Numbers, int | None] | None:
    """The first page and its orientation, or None for a picture that Pillow reads whole."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        is_rgb = page.photometric == PHOTOMETRIC.RGB
        marked = page.samplesperpixel == (4 if is_rgb else 2) and any(page.extrasamples)
        in_bytes = page.dtype in (np.uint8, np.bool_)
        ordinary = in_bytes and (is_rgb or marked or page.samplesperpixel == 1) and page.samplesperpixel <= 4
        if ordinary or not (is_rgb or page.photometric == PHOTOMETRIC.MINISBLACK):
            return None
        if page.imagewidth * page.imagelength > MAX_PIXELS or page.nbytes > 2 * MAX_IMAGE_BYTES:
            raise Image.DecompressionBombError
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate samples, H, W, joined samples)
        orientation = page.tags.valueof(ExifTags.Base.Orientation)
        profile = page.iccprofile
        premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    values = np.concatenate(list(planes), 2)[None]
    if values.dtype.kind not in "buif":
        raise ValueError(f"it holds {values.dtype.name} values")
    # Writers mark any fourth channel as alpha unless told otherwise, but real alpha is opaque somewhere.
    if not (marked and values.dtype == np.uint16 and values[..., -1].max() == 65535):
        return Numbers(values, None, not in_bytes or values.dtype.kind == "b", profile), orientation
    colour, alpha = values[..., :-1], values[..., -1:]
    if premultiplied:
        colour = (colour * (65535 / alpha.clip(1))).round().clip(0, 65535).astype(np.uint16)
    return Numbers(colour, alpha, profile=profile), orientation
