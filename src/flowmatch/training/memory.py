"""How many rows of a batch fit in memory at once."""

import torch
from torch import Tensor

from flowmatch.core.room import free_memory
from flowmatch.flow import Flow

_HEADROOM = 2.5  # The backward pass needs room of its own, and so does the rest of the machine.
_COPIES_OF_WEIGHTS = 4  # Gradients, the average and two moments.


def rows_that_fit(
    flow: Flow, shape: tuple[int, ...], device: torch.device, label: int | None, sharers: int
) -> int:
    """From what a pass keeps for its gradients. On a CPU there would be no error to catch."""
    weights = sum(weight.nbytes for weight in flow.parameters())
    per_row = max(_kept_bytes(flow, shape, device, label, 3) - _kept_bytes(flow, shape, device, label, 2), 1)
    free = free_memory(device) / (sharers if device.type == "cpu" else 1) - _COPIES_OF_WEIGHTS * weights
    return max(2, int(free / (_HEADROOM * per_row)))


def _kept_bytes(
    flow: Flow, shape: tuple[int, ...], device: torch.device, label: int | None, rows: int
) -> int:
    sizes: list[int] = []

    def count(tensor: Tensor) -> None:
        sizes.append(tensor.nbytes)

    flow.eval()  # So that it changes no batch statistics, and draws no dropout.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda _: torch.empty(0)):
        flow(
            torch.zeros(rows, *shape, device=device),
            0.5,
            None if label is None else torch.full((rows,), label, device=device),
        )
    flow.train()
    return sum(sizes)
