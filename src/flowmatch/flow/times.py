"""Distributions of training times, each given as its quantile function: uniform draws in, times out."""

from collections.abc import Callable

import torch
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.fields import shift_time
from flowmatch.core.specs import positive

Times = Callable[[Tensor], Tensor]


def logit_normal(mean: float, std: float) -> Times:
    """logit(t) is normal. A positive mean favours little noise."""
    positive("The std of 'logit-normal'", std)
    return lambda u: torch.sigmoid(mean + std * 2**0.5 * torch.erfinv(2 * u - 1))


def shifted(shift: float) -> Times:
    """As a sampler's grid: a shift above 1 favours much noise."""
    positive("The shift of 'shifted'", shift)
    return lambda u: shift_time(u, shift)


def fixed(t: float) -> Times:
    """One time only, which trains a one-step denoiser and no flow."""
    if not 0 <= t < 1:
        raise UserError(f"The time of 'fixed' must be at least 0 and below 1, not {t:g}.")
    return lambda u: torch.full_like(u, t)


TIMES: dict[str, Callable[..., Times]] = {
    "uniform": lambda: lambda u: u,
    "logit-normal": logit_normal,
    "shifted": shifted,
    "fixed": fixed,
}
