"""One reader for every kind of DATA: decoded once into a memory-mapped cache."""

from flowmatch.data.image_set import ImageSet, Split
from flowmatch.data.in_memory import Data
from flowmatch.data.levels import PixelFormat
from flowmatch.data.locating import BUILT_IN_NAMES
from flowmatch.data.masks import read_mask
from flowmatch.data.opening import describe_data, open_data
from flowmatch.data.reading import RULES, Rules
from flowmatch.data.single_images import Picture, read_image, read_original
from flowmatch.data.sizes import Fit, parse_size
from flowmatch.data.summary import DataSummary, Problem
from flowmatch.data.writing import encode_image, read_text

__all__ = [
    "BUILT_IN_NAMES",
    "RULES",
    "Data",
    "DataSummary",
    "Fit",
    "ImageSet",
    "Picture",
    "PixelFormat",
    "Problem",
    "Rules",
    "Split",
    "describe_data",
    "encode_image",
    "open_data",
    "parse_size",
    "read_image",
    "read_mask",
    "read_original",
    "read_text",
]
