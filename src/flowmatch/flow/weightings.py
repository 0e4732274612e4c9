"""Weights w(t) on the squared error of the denoiser. None is normalised."""

from collections.abc import Callable

from torch import Tensor, ones_like

from flowmatch.core.errors import UserError
from flowmatch.core.specs import positive

Weighting = Callable[[Tensor], Tensor]


def snr(t: Tensor) -> Tensor:
    """The signal-to-noise ratio of x_t, t^2 / (1 - t)^2."""
    return (t / (1 - t)) ** 2


def power(p: float) -> Weighting:
    """(1 - t)^-p. At p = 2 the loss is the squared error of the velocity."""
    return lambda t: (1 - t) ** -p


def classic(sigma_max: float = 19) -> Weighting:
    """The weight implied by denoising x1 + sigma x0 with sigma uniform on [0, sigma_max]."""
    if not 0 < sigma_max < 99:  # Beyond that, the cut-off would lie under the floor on t.
        raise UserError(f"The sigma_max of 'classic' must lie between 0 and 99, not {sigma_max:g}.")
    start = 1 / (1 + sigma_max)
    return lambda t: (t >= start) / t**2


def min_snr(gamma: float) -> Weighting:
    """min(SNR, gamma). Reference: Hang et al., 2023."""
    positive("The gamma of 'min-snr'", gamma)
    return lambda t: snr(t).clamp(max=gamma)


def inverse_variance(tau: float) -> Weighting:
    """The precision of x1 given x_t, for Gaussian data of deviation tau (the paper's equation 7)."""
    prior = positive("The tau of 'inverse-variance'", tau) ** -2
    return lambda t: prior + snr(t)


def constant(weight: float) -> Weighting:
    positive("The weight of 'constant'", weight)
    return lambda t: weight * ones_like(t)


def course(t: Tensor) -> Tensor:
    """The loss is then the squared error of the velocity of a flow to pixels in [0, 1]."""
    return ((1 + t) / (2 * (1 - t))) ** 2


WEIGHTINGS: dict[str, Callable[..., Weighting]] = {
    "clean": lambda: ones_like,
    "velocity": lambda: power(2),
    "noise": lambda: snr,
    "snr": lambda: snr,
    "classic": classic,
    "power": power,
    "min-snr": min_snr,
    "truncated-snr": lambda: lambda t: snr(t).clamp(min=1),
    "sqrt-snr": lambda: lambda t: t / (1 - t),
    "p2": lambda: lambda t: snr(t) / (1 + snr(t)),
    "inverse-variance": inverse_variance,
    "constant": constant,
    "course": lambda: course,
}
