"""A flow together with the card that says how to use it."""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flowmatch.codecs.pixels import Pixels
from flowmatch.conditioning import TRAINABLE, Classes, Conditioning
from flowmatch.core.errors import UserError
from flowmatch.core.fields import Condition, Field, Span
from flowmatch.core.randomness import seeded_noise, seeded_torch, stream
from flowmatch.core.settings import Fit, Precision
from flowmatch.core.tensor_files import read_tensors, write_tensors
from flowmatch.flow import Flow
from flowmatch.models.card import FORMAT, Card
from flowmatch.nets import Custom, Factory, build_network
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler


class Model:
    """Makes velocity fields from a `Flow`, for `sample`, `evaluate` and the rest.

    Args:
        flow: The network and its parameterization.
        shape: The shape of one sample, such as (1, 28, 28) or (2,).
        classes: Their names. The network's label is an index into them, or `len(classes)` for no class.
        unconditional: Whether the network was also trained without a class, as guidance needs.
        pixels: Whether samples are images, to be clipped to [-1, 1].
        sampler: The default solver, steps and guidance.
    """

    def __init__(
        self,
        flow: Flow,
        shape: Sequence[int],
        classes: Sequence[str] = (),
        *,
        unconditional: bool = True,
        pixels: bool = False,
        sampler: Sampler = Sampler(),  # noqa: B008 (it is frozen)
    ) -> None:
        self.flow = flow
        self.card = Card(
            shape=tuple(shape),
            codec=Pixels(clipped=pixels),
            conditioning=Classes(names=tuple(classes), has_null=unconditional)
            if len(classes)
            else Conditioning(),
            architecture=Custom(name=type(flow.network).__name__),
            parameterization=flow.parameterization,
            sampler=sampler,
        )

    @staticmethod
    def of(flow: Flow, card: Card) -> "Model":
        model = Model.__new__(Model)
        model.flow, model.card = flow, card
        return model

    def updated(self, **changes: Any) -> "Model":
        """The same flow, under a card with these fields changed."""
        return Model.of(self.flow, self.card.updated(changes))

    def __repr__(self) -> str:
        return f"Model(shape={self.shape}, classes={len(self.classes)}, {self.flow.parameterization})"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample, as users give and get it."""
        return self.card.shape

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The shape of one row of its noise and of its fields."""
        return self.card.codec.state_shape(self.shape)

    @property
    def conditioning(self) -> Conditioning:
        return self.card.conditioning

    @property
    def classes(self) -> tuple[str, ...]:
        return self.conditioning.classes

    @property
    def prompts(self) -> Sequence[Condition]:
        """What takes turns when no prompt is given."""
        return self.classes or (None,)

    @property
    def sampler(self) -> Sampler:
        return self.card.sampler

    @property
    def span(self) -> Span:
        """The times at which its fields are valid."""
        return self.flow.span

    @property
    def name(self) -> str:
        """What made an image, in words that name neither a path nor the data."""
        summary, training = self.card.architecture.summary, self.card.training
        return (
            f"{summary}; {training.steps} steps on data {training.fingerprint[:8]}" if training else summary
        )

    @property
    def fit(self) -> Fit:
        """How its training pictures were brought to its shape."""
        return self.card.training.fit if self.card.training else "crop"

    @property
    def device(self) -> torch.device:
        return next(chain(self.flow.parameters(), self.flow.buffers()), torch.empty(0)).device

    def noise(self, seed: int, rows: Iterable[int], purpose: str = "sample") -> Tensor:
        """Noise (len(rows), *state_shape) on the CPU. Row i is the same in any batch."""
        return seeded_noise(seed, rows, self.state_shape, purpose)

    def solver_for(self, sampler: Sampler) -> Fitted | None:
        """The fitted solver that stands in for `sampler`, if that changes only the steps and guidance."""
        if sampler != self.sampler.updated({"steps": sampler.steps, "guidance": sampler.guidance}):
            return None
        return {(len(each.times), each.guidance): each for each in self.card.fitted}.get(
            (sampler.steps, sampler.guidance)
        )

    def field(self, condition: Condition | Sequence[Condition] = None) -> Field:
        """The unguided velocity `(x, t) -> v`, given one condition for all rows or one per row.

        The network runs in evaluation mode. Gradients flow only if `x` requires them.
        """
        labels, device, shape = self.conditioning.labels(as_list(condition)), self.device, self.state_shape
        labels = None if labels is None else labels.to(device)

        def velocity(x: Tensor, t: float) -> Tensor:
            if x.shape[1:] != shape:
                raise UserError(f"This model takes batches of shape {shape}, not {tuple(x.shape[1:])}.")
            if labels is not None and len(labels) not in (1, len(x)):
                raise UserError(f"Give one condition or one per row, not {len(labels)} for {len(x)} rows.")
            training = [module for module in self.flow.modules() if module.training]
            try:
                for module in training:
                    module.training = False
                with torch.set_grad_enabled(torch.is_grad_enabled() and x.requires_grad):
                    label = None if labels is None else labels.expand(len(x), *labels.shape[1:])
                    return self.flow(x.to(device), t, label).to(x.device)
            finally:
                for module in training:
                    module.training = True

        return velocity

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights and all settings as one safetensors file, atomically."""
        if type(self.conditioning) not in TRAINABLE:
            raise UserError("A text-to-image model is used from its own files, and cannot be saved as ours.")
        write_tensors(Path(path), "model", self.card.model_dump(mode="json"), self.flow.network.state_dict())

    @staticmethod
    def read(path: Path, network: Factory | None = None, precision: Precision = "float32") -> "Model":
        """The model that `save` wrote, on the CPU. Every tensor must be present, expected and in shape."""
        header, weights = read_tensors(path, "model", FORMAT)
        card = Card.checked(header, str(path))
        random = seeded_torch(stream(0, "load"), torch.device("cpu"))  # Leaves the caller's generator alone.
        with random, _no_larger_than(math.inf if network else sum(map(Tensor.numel, weights.values())), path):
            module = build_network(
                card.architecture, card.codec.state_shape(card.shape), card.conditioning.embedding, network
            )
        load_weights(module, weights, str(path))
        return Model.of(Flow(module, card.parameterization, precision).eval(), card)


@contextmanager
def _no_larger_than(stored: float, path: Path) -> Iterator[None]:
    """Refuse a header that claims a far larger network than its file holds, before that memory is touched."""
    allowed, thread = 2 * stored + 10**6, threading.get_ident()

    def count(module: nn.Module, name: str, weight: Tensor | None) -> None:
        nonlocal allowed
        allowed -= weight.numel() if weight is not None and threading.get_ident() == thread else 0
        if allowed < 0:
            raise UserError(
                f"The weights of {path} do not fit the network: its header describes a larger one."
            )

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def load_weights(
    network: nn.Module, weights: Mapping[str, Tensor], source: str, assign: bool = False
) -> None:
    try:
        network.load_state_dict(weights, assign=assign)
    except RuntimeError as error:
        fault = str(error).splitlines()[1].strip()
        raise UserError(f"The weights of {source} do not fit the network. {fault:.300}") from None


def as_list(condition: Condition | Sequence[Condition] | Tensor) -> list[Condition]:
    """One condition or several, as a list."""
    if isinstance(condition, Tensor):
        return condition.reshape(-1).tolist()
    if condition is None or isinstance(condition, str | int | Integral):
        return [condition]
    if isinstance(condition, Mapping | Set) or not isinstance(condition, Iterable):
        raise UserError(
            f"A prompt is a text, a class or None, or a list of them, not a {type(condition).__name__}."
        )
    return list(condition)
