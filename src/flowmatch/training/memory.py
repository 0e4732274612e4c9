"""How many rows of a batch fit in memory at once."""

import torch

from flowmatch.models import Model
from flowmatch.runtime.memory import free_memory

_HEADROOM = 2.5  # The backward pass needs room of its own, and so does the rest of the machine.
_COPIES_OF_WEIGHTS = 4  # Gradients, the average and two moments.


def rows_that_fit(model: Model, sharers: int = 1) -> int:
    """From what a pass keeps for its gradients. On a CPU there would be no error to catch."""
    weights, device = sum(weight.nbytes for weight in model.flow.parameters()), model.device
    per_row = max(_kept_bytes(model, 3) - _kept_bytes(model, 2), 1)
    free = free_memory(device) / (sharers if device.type == "cpu" else 1) - _COPIES_OF_WEIGHTS * weights
    return max(2, int(free / (_HEADROOM * per_row)))


def _kept_bytes(model: Model, rows: int) -> int:
    sizes: list[int] = []
    field = model.field(model.prompts[0])  # It changes no batch statistics, and draws no dropout.
    saving = torch.autograd.graph.saved_tensors_hooks(
        lambda kept: sizes.append(kept.nbytes), lambda _: torch.empty(0)
    )
    with torch.enable_grad(), saving:
        field(torch.zeros(rows, *model.state_shape, requires_grad=True), 0.5)
    return sum(sizes)
