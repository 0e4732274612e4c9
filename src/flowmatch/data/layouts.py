"""Which axis of an array of images is which."""

import numpy as np

CHANNEL_COUNTS = (1, 3, 4)
"""Those of pictures. An axis of such a length is taken for the channels before any other."""


def is_image_set(shape: tuple[int, ...]) -> bool:
    """Whether it is NHW, NHWC or NCHW. An NHW that is no wider than a picture's channels is one image."""
    if len(shape) == 3:
        return shape[2] > max(CHANNEL_COUNTS) and shape[1] > 0
    return len(shape) == 4 and 0 not in shape[1:]


def channels_last(images: np.ndarray, rather_first: bool = False) -> np.ndarray:
    """NHWC. `rather_first` decides where either axis could be the channels.

    The channels are the axis of 1, 3 or 4; else the one that leaves square images; else the shorter one.
    """
    if images.ndim == 3:
        return images[..., None]
    _, first, middle, last = images.shape
    if first in CHANNEL_COUNTS or last in CHANNEL_COUNTS:
        is_first = first in CHANNEL_COUNTS and (rather_first or last not in CHANNEL_COUNTS)
    elif first == last:
        is_first = rather_first
    else:
        is_first = middle == last or (middle != first and first < last)
    return np.moveaxis(images, 1, -1) if is_first else images
