"""Which axis of an array of images is which."""

import numpy as np

CHANNEL_COUNTS = (1, 3, 4)


def is_image_set(shape: tuple[int, ...]) -> bool:
    """Whether it is NHW, NHWC or NCHW. An NHW that is no wider than the channels is one colour image."""
    if len(shape) == 3:
        return shape[2] > max(CHANNEL_COUNTS) and shape[1] > 0
    return len(shape) == 4 and 0 not in shape[1:] and not {shape[1], shape[3]}.isdisjoint(CHANNEL_COUNTS)


def channels_last(images: np.ndarray, rather_first: bool = False) -> np.ndarray:
    """NHWC. `rather_first` decides where either axis could be the channels."""
    if images.ndim == 3:
        return images[..., None]
    first = images.shape[1] in CHANNEL_COUNTS and (rather_first or images.shape[3] not in CHANNEL_COUNTS)
    return np.moveaxis(images, 1, -1) if first else images
