"""One reader for every kind of DATA: decoded once into a memory-mapped cache."""

from flowmatch.data.image_set import ImageSet, Split
from flowmatch.data.in_memory import Data
from flowmatch.data.locating import BUILT_IN_NAMES
from flowmatch.data.opening import describe_data, open_data
from flowmatch.data.single_images import Picture, read_image
from flowmatch.data.sizes import Fit, parse_size
from flowmatch.data.summary import DataSummary, Problem

__all__ = [
    "BUILT_IN_NAMES",
    "Data",
    "DataSummary",
    "Fit",
    "ImageSet",
    "Picture",
    "Problem",
    "Split",
    "describe_data",
    "open_data",
    "parse_size",
    "read_image",
]
