"""Sizes past which input is refused before it is read. docs/reference/data.md states them."""

MAX_PIXELS = 250_000_000  # Phone cameras reach 200 megapixels.
MAX_IMAGE_BYTES = 2**30
MAX_IMAGES = 100_000_000
MAX_UNPACKED_BYTES = 2**42
MAX_TABLE_BYTES = 2**29
MAX_SIDE = 16_384
