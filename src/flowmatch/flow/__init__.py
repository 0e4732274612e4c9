"""The training objective: parameterization, weighting and times, chosen independently."""

from flowmatch.flow.loss import Denoising
from flowmatch.flow.wrapper import Flow

__all__ = ["Denoising", "Flow"]
