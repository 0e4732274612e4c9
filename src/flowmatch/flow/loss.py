"""The weighted denoising loss."""

import torch
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.fields import interpolate, per_row
from flowmatch.core.specs import build, build_or_import
from flowmatch.flow.pairing import PAIRINGS
from flowmatch.flow.times import TIMES, Times
from flowmatch.flow.weightings import WEIGHTINGS, Weighting
from flowmatch.flow.wrapper import FLOOR, Flow, in_full_precision


class Denoising:
    """The loss w(t) (D(x_t, t) - x1)^2 of the paper's equation 2, averaged over each row's elements.

    It is computed as w(t) b(t)^2 (N - target)^2, which is equal and avoids the cancellation in D - x1.

    Args:
        weighting: A name such as "snr" or "power:3", or a function from times (B,) to weights (B,).
        times: "uniform", "logit-normal:MEAN,STD", or a function from uniform draws (B,) to times (B,).
        pairing: "independent", or "ot" for minibatch optimal transport within each class.
        floor: The factor w b^2 is evaluated at t clamped to [floor, 1 - floor]. Nothing else is.
    """

    def __init__(
        self,
        weighting: str | Weighting = "velocity",
        times: str | Times = "uniform",
        pairing: str = "independent",
        floor: float = FLOOR,
    ) -> None:
        if not 1e-6 <= floor <= FLOOR:
            raise UserError(f"The floor must lie between 1e-6 and {FLOOR}, not {floor}.")
        self.weighting = (
            weighting if callable(weighting) else build_or_import("weighting", weighting, WEIGHTINGS)
        )
        self.times = times if callable(times) else build_or_import("time distribution", times, TIMES)
        self.pairing = build("pairing", pairing, PAIRINGS)
        self.floor = floor

    def profile(self) -> tuple[float, ...]:
        """The weighting and the time distribution, each evaluated at nine points."""
        points = torch.linspace(0.02, 0.98, 9)
        return tuple(
            torch.cat([self.weighting(points) + 0 * points, self.times(points)]).nan_to_num().tolist()
        )

    def __call__(
        self,
        flow: Flow,
        x1: Tensor,
        label: Tensor | None = None,
        *,
        x0: Tensor | None = None,
        t: Tensor | float | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """One loss per row of the data `x1` (B, ...). Noise and times are drawn unless they are given."""
        if t is None:
            t = self.times(torch.rand(len(x1), generator=generator, device=x1.device))
        x1, t = in_full_precision(x1, t)
        if x0 is None:
            x0 = torch.empty_like(x1).normal_(generator=generator)
        x0 = self.pairing(x0.to(x1.dtype), x1, label)

        prediction = flow.prediction(per_row(t, x1))
        error = flow.predict(interpolate(x0, x1, t), t, label) - (prediction.p * x1 + prediction.q * x0)
        squared = error.square().mean(tuple(range(1, x1.ndim))) if x1.ndim > 1 else error.square()

        t = t.clamp(self.floor, 1 - self.floor)
        b = (1 - t) / flow.prediction(t).determinant(t)
        return self.weighting(t) * b**2 * squared
