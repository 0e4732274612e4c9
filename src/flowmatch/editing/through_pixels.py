"""Views, masks and filters act on pixels. This is how a flow on latents obeys them.

At each step its estimates of the clean state are decoded, combined as pictures and encoded again, and what
that round trip loses is added back. Reference: LookingGlass (Chang et al., 2025).
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from flowmatch.codecs import Codec
from flowmatch.core.fields import Field, State, estimate
from flowmatch.sampling.engine import Engine
from flowmatch.sampling.terms import LinearMap

_LAST_TIME = 0.99


def synchronized(
    engine: Engine,
    codec: Codec,
    fields: Sequence[Field],
    views: Sequence[LinearMap],
    combine: Callable[[Sequence[Tensor]], Tensor],
    x: Tensor,
    start: float | None = None,
) -> Iterator[State]:
    """Follow each field from the state `x`, so that field k ends on `views[k]` of one picture.

    `combine` makes that picture (B, 3, H, W) from the pictures that the fields point to.
    """

    def agreed(states: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        pictures = codec.decode(torch.cat([*states])).split(len(x))
        canvas = combine(pictures).clamp(-1, 1)
        wanted, got = codec.encode(torch.cat([*(view(canvas) for view in views), *pictures])).chunk(2)
        return canvas, wanted - got

    def field(stacked: Tensor, t: float) -> Tensor:
        states = stacked.split(len(x))
        velocities = [each(state, t) for each, state in zip(fields, states, strict=True)]
        _, correction = agreed([estimate(state, t, v) for state, v in zip(states, velocities, strict=True)])
        return torch.cat(velocities) + correction / (1 - min(t, _LAST_TIME))

    for state, t, ahead in engine.integrate(field, torch.cat([x] * len(fields)), start):
        first = state[: len(x)]
        if t == 1:  # The first field's own state has the most detail, if it shows the picture as it is.
            canvas, correction = agreed(state.split(len(x)))
            first = (
                first + correction[: len(x)]
                if torch.equal(views[0](canvas), canvas)
                else codec.encode(canvas)
            )
        yield State(first, t, ahead[: len(x)])
