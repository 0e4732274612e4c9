"""Adam and Muon, on plain lists of weights.

They do not derive from torch's Optimizer, whose first use imports the compiler and so takes a second.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

Moments = dict[Tensor, dict[str, Tensor]]
"""For each weight, what an optimizer remembers of it. Fused kernels need these in the weight's own layout."""


class Adam:
    """torch's fused kernel."""

    def __init__(self, weights: Iterable[Tensor], betas: tuple[float, float]) -> None:
        self.betas = betas
        self.state: Moments = {
            weight: {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            | {"step": torch.zeros((), device=weight.device)}
            for weight in weights
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradients = {weight: weight.grad for weight in self.state if weight.grad is not None}
        first, second, steps = (
            [self.state[weight][name] for weight in gradients] for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adam(
            [*gradients],
            [*gradients.values()],
            first,
            second,
            [],
            steps,
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
        )


class Muon:
    """Nesterov momentum whose update has its singular values evened out; torch's takes no convolutions.

    Updates are scaled to the size of Adam's, so the two can share a learning rate.
    References: Jordan et al., 2024; Muon is Scalable for LLM Training (Liu et al., 2025).
    """

    def __init__(self, weights: Iterable[Tensor], dtype: torch.dtype, weight_decay: float) -> None:
        self.dtype, self.weight_decay, self.momentum, self.iterations = dtype, weight_decay, 0.9, 3
        self.state: Moments = {weight: {"momentum": torch.zeros_like(weight)} for weight in weights}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, kept in self.state.items():
            if weight.grad is not None:
                momentum = kept["momentum"].lerp_(weight.grad, 1 - self.momentum)
                direction = _as_wide_matrix(weight.grad.lerp_(momentum, self.momentum))
                alike[direction.shape].append((_as_wide_matrix(weight), direction))

        # Small matrices are far cheaper to treat together than one by one.
        for (_, columns), pairs in alike.items():
            directions = torch.stack([direction for _, direction in pairs]).to(self.dtype)
            updates = orthogonalise(directions, self.iterations)
            for (matrix, _), update in zip(pairs, updates, strict=True):
                matrix.mul_(1 - rate * self.weight_decay)
                matrix.add_(update, alpha=-0.2 * columns**0.5 * rate)


def orthogonalise(x: Tensor, iterations: int) -> Tensor:
    """Move the singular values of each wide matrix in `x` (B, rows, columns) near 1, by Newton-Schulz."""
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _as_wide_matrix(weight: Tensor) -> Tensor:
    """A view of `weight` as (outputs, the rest) in memory order, transposed if that would be tall."""
    matrix = (weight if weight.is_contiguous() else weight.movedim(1, -1)).view(len(weight), -1)
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
