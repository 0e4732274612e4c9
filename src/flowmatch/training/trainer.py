"""The training step, and all the state that it changes."""

import copy
import math
import signal
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import astuple
from itertools import compress
from typing import Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from flowmatch.core.errors import DivergedError, option
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.runtime.group import ALONE, ProcessGroup
from flowmatch.training.optimizers import Adam, Muon
from flowmatch.training.plan import Schedule

MAX_SKIPS_IN_A_ROW = 10

M = TypeVar("M", bound=nn.Module)


class Step(NamedTuple):
    """One finished step. If it was skipped as non-finite, its loss is None."""

    number: int
    loss: float | None
    learning_rate: float


class _Pass(nn.Module):
    def __init__(self, flow: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.flow, self.loss = flow, loss

    def forward(self, step: int, part: slice) -> Tensor:
        return self.loss(self.flow, step, part)


class Trainer(Generic[M]):
    """Updates `flow` and its average. Step n depends only on the state and the seed, never on a clock."""

    def __init__(
        self,
        flow: M,
        loss: Callable[[M, int, slice], Tensor],
        schedule: Schedule,
        device: torch.device,
        group: ProcessGroup = ALONE,
        passes: int = 1,
    ) -> None:
        """`loss(flow, step, rows)` gives the share of that step's loss that a slice of its batch has.

        Each member of `group` takes its rows in `passes` slices.
        """
        self.group, self.passes = group, passes
        self.flow = flow.to(device).train()
        self.loss = loss
        self.schedule = schedule
        self.device = device
        self.step = self.skipped = self._skipped_in_a_row = 0
        trained = [weight.requires_grad for weight in flow.parameters()]
        self._weights = list(compress(flow.parameters(), trained))
        self._optimizers = _optimizers(flow, schedule)
        self._pass: nn.Module = _Pass(flow, loss)
        if group.size > 1:
            # Wrapped around the flow and not within it, so no stored name shows how it was trained.
            known = any(hasattr(each, "hidden_weights") for each in flow.modules())
            self._pass = DistributedDataParallel(self._pass, find_unused_parameters=not known)
        self.average = copy.deepcopy(flow).eval().requires_grad_(False)  # Of the leader's weights, by now.
        self._averages = list(compress(self.average.parameters(), trained))

    def steps(self, stop: list[int]) -> Iterator[Step]:
        """The steps that are left. A signal in any process's `stop` ends them all after the same step."""
        while self.step < self.schedule.steps:
            if self.group.sum(len(stop)):
                stop.extend([] if stop else [signal.SIGTERM])
                return
            yield self.advance()

    def advance(self) -> Step:
        """Take one step. One with a non-finite loss or gradient is counted, and changes nothing else."""
        rate = self.schedule.rate(self.step)
        buffers = [(buffer, buffer.clone()) for buffer in self.flow.buffers()]
        loss = self._backward()
        norm = nn.utils.clip_grad_norm_(self._weights, self.schedule.gradient_clip or math.inf)
        finite = bool((loss + norm).isfinite())

        self.step += 1
        if finite:
            self._update(rate)
        else:
            self._skip(buffers)
        for weight in self._weights:
            weight.grad = None
        return Step(self.step, loss.item() if finite else None, rate)

    @torch.enable_grad()
    def _backward(self) -> Tensor:
        """Leave the whole batch's gradient on the weights, and return its loss."""
        total, (rank, size) = torch.zeros((), device=self.device), astuple(self.group)
        for index in range(self.passes):
            more = index < self.passes - 1 and isinstance(self._pass, DistributedDataParallel)
            random = seeded_torch(stream(self.schedule.seed, "step", self.step), self.device)
            with random, cast(DistributedDataParallel, self._pass).no_sync() if more else nullcontext():
                loss = self._pass(self.step, slice(rank * self.passes + index, None, size * self.passes))
                (loss * size).backward()  # DistributedDataParallel takes the mean of the members' gradients.
            total += loss.detach()
        return self.group.sum(total)

    @torch.no_grad()
    def _update(self, rate: float) -> None:
        self._skipped_in_a_row = 0
        for optimizer in self._optimizers:
            optimizer.step(rate)
        # The power-function average of EDM2 (Karras et al., 2024) forgets the initial weights at once.
        power = self.schedule.average_power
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
                f"Try a lower {option('learning_rate')} in a new folder."
            )

    def state(self) -> dict[str, Tensor]:
        """Everything that `restore` needs to go on exactly, as flat named tensors."""
        state = {"counters": torch.tensor([self.step, self.skipped, self._skipped_in_a_row])}
        return (
            state
            | self.flow.state_dict(prefix="current.")
            | self.average.state_dict(prefix="average.")
            | self._moments()
        )

    def restore(self, state: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}

        self.step, self.skipped, self._skipped_in_a_row = state["counters"].tolist()
        self.flow.load_state_dict(under("current."))
        self.average.load_state_dict(under("average."))
        for name, moment in self._moments().items():
            moment.copy_(state.get(name, moment))

    def _moments(self) -> dict[str, Tensor]:
        return {
            f"optimizer.{name}/{key}": value
            for name, weight in self.flow.named_parameters()
            for optimizer in self._optimizers
            for key, value in optimizer.state.get(weight, {}).items()
        }


def _optimizers(flow: nn.Module, schedule: Schedule) -> list[Adam | Muon]:
    """Adam, and Muon in its place for the weights that a network calls hidden."""
    networks = flow.modules() if schedule.optimizer == "muon" else []
    hidden = [weight for each in networks for weight in getattr(each, "hidden_weights", tuple)()]
    taken = set(hidden)
    rest = [weight for weight in flow.parameters() if weight.requires_grad and weight not in taken]
    adam = Adam(rest, schedule.adam_betas)
    dtype = getattr(torch, schedule.precision)
    return [adam, Muon(hidden, dtype, weight_decay=schedule.weight_decay)] if hidden else [adam]
