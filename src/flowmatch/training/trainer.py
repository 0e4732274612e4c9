"""The training step, and all the state that it changes."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from flowmatch.core.errors import DivergedError
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising, Flow
from flowmatch.training.batches import draw_batch
from flowmatch.training.muon import Muon
from flowmatch.training.recipe import Recipe

MAX_SKIPS_IN_A_ROW = 10


class Step(NamedTuple):
    """One finished step. If it was skipped as non-finite, its loss is None."""

    number: int
    loss: float | None
    learning_rate: float


class Trainer:
    """Updates `flow` and its average. Step n depends only on the state and the seed, never on a clock."""

    def __init__(
        self, flow: Flow, objective: Denoising, data: ImageSet, recipe: Recipe, device: torch.device
    ) -> None:
        self.flow = flow.to(device).train()
        self.average = copy.deepcopy(flow).eval().requires_grad_(False)
        self.objective = objective
        self.data = data
        self.recipe = recipe
        self.device = device
        self.step = self.skipped = self._skipped_in_a_row = 0
        self._weights = list(flow.parameters())
        self._averages = list(self.average.parameters())
        self._optimizers = _optimizers(flow, recipe)

    def advance(self) -> Step:
        """Take one step. One with a non-finite loss or gradient is counted, and changes nothing else."""
        rate = self.recipe.rate(self.step)
        buffers = [(buffer, buffer.clone()) for buffer in self.flow.buffers()]
        x1, label, quantiles = draw_batch(self.data, self.recipe, self.step, self.device)
        with seeded_torch(stream(self.recipe.seed, "step", self.step), self.device), torch.enable_grad():
            loss = self.objective(self.flow, x1, label, t=self.objective.times(quantiles)).mean()
            loss.backward()
        norm = nn.utils.clip_grad_norm_(self._weights, self.recipe.gradient_clip or math.inf)
        finite = bool((loss + norm).isfinite())

        self.step += 1
        if finite:
            self._update(rate)
        else:
            self._skip(buffers)
        for weight in self._weights:
            weight.grad = None
        return Step(self.step, loss.item() if finite else None, rate)

    @torch.no_grad()
    def _update(self, rate: float) -> None:
        self._skipped_in_a_row = 0
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        # The power-function average of EDM2 (Karras et al., 2024) forgets the initial weights at once.
        power = self.recipe.average_power
        decay = 0.0 if power is None else (1 - 1 / (self.step - self.skipped)) ** (power + 1)
        get_ema_multi_avg_fn(decay)(self._averages, self._weights, None)
        for kept, current in zip(self.average.buffers(), self.flow.buffers(), strict=True):
            kept.copy_(current)

    def _skip(self, buffers: list[tuple[Tensor, Tensor]]) -> None:
        for buffer, before in buffers:
            buffer.copy_(before)
        self.skipped += 1
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= MAX_SKIPS_IN_A_ROW:
            raise DivergedError(
                f"Training diverged: the loss or its gradient was not finite for {MAX_SKIPS_IN_A_ROW} steps "
                f"in a row, up to step {self.step}. "
                "Try a lower --learning-rate in a new folder."
            )

    def state(self) -> dict[str, Tensor]:
        """Everything that `restore` needs to go on exactly, as flat named tensors."""
        state = {"counters": torch.tensor([self.step, self.skipped, self._skipped_in_a_row])}
        state |= self.flow.state_dict(prefix="current.") | self.average.state_dict(prefix="average.")
        for name, weight in self.flow.named_parameters():
            for optimizer in self._optimizers:
                moments = optimizer.state.get(weight, {})
                state |= {f"optimizer.{name}/{key}": value for key, value in moments.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}

        self.step, self.skipped, self._skipped_in_a_row = state["counters"].tolist()
        self.flow.load_state_dict(under("current."))
        self.average.load_state_dict(under("average."))
        names = {weight: name for name, weight in self.flow.named_parameters()}
        for optimizer in self._optimizers:
            for weight in optimizer.param_groups[0]["params"]:
                # Fused kernels walk raw memory, so a moment must have the layout of its weight.
                optimizer.state[weight] = {
                    key: torch.empty_like(weight).copy_(value)
                    if value.ndim
                    else value.to(self.device, copy=True)
                    for key, value in under(f"optimizer.{names[weight]}/").items()
                }


def _optimizers(flow: Flow, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Adam, and Muon in its place for the weights that the network calls hidden."""
    hidden = list(flow.network.hidden_weights()) if recipe.optimizer == "muon" else []  # type: ignore[operator]
    taken = set(hidden)
    rest = [weight for weight in flow.parameters() if weight not in taken]
    adam = torch.optim.Adam(rest, betas=recipe.adam_betas, fused=True)
    return (
        [adam, Muon(hidden, getattr(torch, flow.precision), weight_decay=recipe.weight_decay)]
        if hidden
        else [adam]
    )
