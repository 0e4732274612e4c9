"""PixNerd, a text-to-image flow on pixels (Wang et al., 2025; arXiv 2507.23268)."""

from flowmatch.pretrained.pixnerd.network import PixNerd

__all__ = ["PixNerd"]
