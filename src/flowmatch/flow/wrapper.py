"""A network together with the meaning of its output."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from flowmatch.core.errors import UserError
from flowmatch.core.fields import Span, per_row
from flowmatch.core.settings import Precision
from flowmatch.core.specs import build
from flowmatch.flow.parameterizations import PARAMETERIZATIONS

FLOOR = 0.01
"""How far weights and samplers stay from an end of the path at which they would divide by zero."""


class Flow(nn.Module):
    """Turn `network(x, t, label)` into a velocity, for tensors of any shape (B, ...).

    The network gets `t` of shape (B,), and `label` of shape (B,) or None. It stands for the denoiser
    D = a(t) x + b(t) N(c(t) x, t) of the paper's section 3. Only the network runs in `precision`.
    """

    def __init__(
        self, network: nn.Module, parameterization: str = "velocity", precision: Precision = "float32"
    ) -> None:
        super().__init__()
        self.network = network
        self.weak: nn.Module | None = None
        """An early snapshot of the network, if guidance steers away from one."""
        self.parameterization = parameterization
        self.precision = precision
        self.prediction = build("parameterization", parameterization, PARAMETERIZATIONS)

    @property
    def span(self) -> Span:
        """The times at which the velocity is well conditioned, unless the network states its own."""
        if own := getattr(self.network, "valid_times", None):
            return own
        ends = torch.tensor([0.0, 1.0])
        prediction = self.prediction(ends)
        at_noise, at_data = prediction.determinant(ends).tolist()
        return (0.0 if at_noise else FLOOR, 1.0 if at_data and not prediction.bounded else 1 - FLOOR)

    def weaker(self) -> "Flow":
        return Flow(
            self.network if self.weak is None else self.weak, self.parameterization, self.precision
        ).eval()

    def predict(self, x: Tensor, t: Tensor, label: Tensor | None = None) -> Tensor:
        """The network's own output N(c(t) x, t), in the dtype of `x`."""
        time = per_row(t, x)
        prediction = self.prediction(time)
        with torch.autocast(x.device.type, torch.bfloat16) if self.precision == "bfloat16" else nullcontext():
            output = self.network(prediction.c * x, t, label)
        if output.shape != x.shape:
            raise UserError(
                f"The network must return its input's shape {tuple(x.shape)}, not {tuple(output.shape)}."
            )
        output = output.to(x.dtype)
        if not prediction.bounded:
            return output
        # N = (q x + det D) / (1 - t), with D from -1 to 1.
        remaining = _nonzero(1 - time)
        centre, radius = prediction.q / remaining * x, prediction.determinant(time).abs() / remaining
        clipped = output.clamp(centre - radius, centre + radius)
        # A gradient straight through the clip pulls back an output that is past the wrong bound.
        return clipped.detach() + (output - output.detach()) if self.training else clipped

    def forward(self, x: Tensor, t: Tensor | float, label: Tensor | None = None) -> Tensor:
        """The velocity at `x`, for one time or one per row."""
        x, t = in_full_precision(x, t)
        prediction = self.prediction(per_row(t, x))
        determinant = _nonzero(prediction.determinant(per_row(t, x)))
        return (self.predict(x, t, label) - (prediction.p + prediction.q) * x) / determinant


def in_full_precision(x: Tensor, t: Tensor | float) -> tuple[Tensor, Tensor]:
    """`x` in float32 or better, and one time per row to match; bfloat16 rounds 0.999 to 1."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x, torch.as_tensor(t, dtype=x.dtype, device=x.device).expand(len(x))


def _nonzero(divisor: Tensor) -> Tensor:
    # Zero only at an end outside the span. Flooring its neighbours too would leave noise in samples.
    return torch.where(divisor == 0, FLOOR, divisor)
