"""Between the pictures that users give and get, and the state that a flow moves."""

from flowmatch.codecs.latents import Latents
from flowmatch.codecs.pixels import Pixels

__all__ = ["Codec", "Latents", "Pixels"]

Codec = Pixels | Latents
