"""What the network predicts.

Every choice is a mix of the two ends of the path, N = p x1 + q x0. Together with x = t x1 + (1 - t) x0
that is a 2x2 system with determinant det = p (1 - t) - q t, whose solution gives

    D = (-q x + (1 - t) N) / det        v = (N - (p + q) x) / det

so the paper's a(t) is -q / det, its b(t) is (1 - t) / det, and a row only has to state p and q.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from flowmatch.core.specs import positive


class Prediction(NamedTuple):
    """The network is given `c x` and is trained towards `p x1 + q x0`.

    If `bounded`, its output is clipped to the values for which D lies in [-1, 1].
    """

    p: Tensor | float
    q: Tensor | float
    c: Tensor | float = 1.0
    bounded: bool = False

    def determinant(self, t: Tensor) -> Tensor:
        return self.p * (1 - t) - self.q * t


Parameterization = Callable[[Tensor], Prediction]


def preconditioned(deviation: float = 0.5) -> Parameterization:
    """Give the input and the target unit variance at every t, for data of this root mean square.

    The network then predicts only what the best linear denoiser misses, and v is finite at both ends.
    Reference: Elucidating the Design Space of Diffusion-Based Generative Models (Karras et al., 2022).
    """
    d = positive("The deviation of the parameterization", deviation)

    def prediction(t: Tensor) -> Prediction:
        c = torch.rsqrt((t * d) ** 2 + (1 - t) ** 2)
        return Prediction(p=c * (1 - t) / d, q=-c * t * d, c=c)

    return prediction


def bounded(deviation: float = 0.5) -> Parameterization:
    """`preconditioned`, for data that is known to lie in [-1, 1], as pixels do.

    The best denoiser is a mean of data, so clipping never excludes it. But a black or white pixel is now
    exactly right for any output past the bound, where an unclipped network needs a gain of 1 / (1 - t).
    """
    unclipped = preconditioned(deviation)
    return lambda t: unclipped(t)._replace(bounded=True)


def angular(t: Tensor) -> Prediction:
    """The "v" of diffusion models: the rate at which x_t, scaled to unit length, turns towards the noise.

    Reference: Progressive Distillation for Fast Sampling of Diffusion Models (Salimans and Ho, 2022).
    """
    length = torch.hypot(t, 1 - t)
    return Prediction(p=(t - 1) / length, q=t / length)


PARAMETERIZATIONS: dict[str, Callable[..., Parameterization]] = {
    "clean": lambda: lambda t: Prediction(p=1.0, q=0.0),
    "velocity": lambda: lambda t: Prediction(p=1.0, q=-1.0),
    "noise": lambda: lambda t: Prediction(p=0.0, q=1.0),
    "preconditioned": preconditioned,
    "bounded": bounded,
    "angular": lambda: angular,
    # The velocity of a flow to pixels in [0, 1], less its constant 1/2.
    "course": lambda: lambda t: Prediction(p=0.5, q=-1.0),
}
