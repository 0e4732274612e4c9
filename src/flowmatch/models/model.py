"""A flow together with what is needed to use it: its shape, classes and sampling defaults."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from numbers import Integral
from pathlib import Path
from unicodedata import normalize

import torch
from torch import Tensor, nn

from flowmatch.core.devices import Precision
from flowmatch.core.errors import UserError, unknown
from flowmatch.core.fields import Condition, Field, Span
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.core.settings import Fit
from flowmatch.core.tensor_files import read_tensors, write_tensors
from flowmatch.flow import Flow
from flowmatch.models.card import FORMAT, Card, Provenance
from flowmatch.nets import Architecture, Custom, Factory, build_network
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler

TextLabels = Callable[[Sequence[str]], list[int]]
"""Gives each text prompt the label under which a network knows it, and encodes those that are new."""


@dataclass(eq=False, repr=False)
class Model:
    """Makes velocity fields from a `Flow`, for `sample`, `evaluate` and the rest.

    Args:
        flow: The network and its parameterization.
        shape: Of one sample, such as (1, 28, 28) or (2,).
        classes: Their names. The network's label is an index into them, or `len(classes)` for no class.
        unconditional: Whether the network was also trained without a class, as guidance needs.
        pixels: Whether samples are images, to be clipped to [-1, 1].
        sampler: The default solver, steps and guidance.
        text: For a text-to-image network, in place of `classes`.
        only_time: If it was trained at this one time, and so is a denoiser and no flow.
        fitted: Solvers that were fitted to it, each for one number of steps and one guidance.
        distilled_guidance: If it is a student, the guidance that is folded into it.
    """

    flow: Flow
    shape: tuple[int, ...]
    classes: Sequence[str] = ()
    _: KW_ONLY
    unconditional: bool = True
    pixels: bool = False
    sampler: Sampler = Sampler()  # noqa: RUF009 (it is frozen)
    architecture: Architecture | None = None
    training: Provenance | None = None
    text: TextLabels | None = None
    only_time: float | None = None
    fitted: tuple[Fitted, ...] = ()
    distilled_guidance: float | None = None

    def __post_init__(self) -> None:
        self.shape = tuple(self.shape)
        self.classes = tuple(self.classes)
        self._labels = {normalize("NFC", name): index for index, name in enumerate(self.classes)}

    def __repr__(self) -> str:
        return f"Model(shape={self.shape}, classes={len(self.classes)}, {self.flow.parameterization})"

    @property
    def span(self) -> Span:
        """The times at which its fields are valid."""
        return self.flow.span

    @property
    def conditional(self) -> bool:
        return bool(self.classes or self.text)

    @property
    def name(self) -> str:
        """What made an image, in words that hold no path."""
        if self.training:
            return f"{self.training.data}, {self.training.steps} steps"
        return self.card.architecture.summary

    @property
    def prompts(self) -> Sequence[Condition]:
        """What takes turns when no prompt is given."""
        return self.classes or (None,)

    @property
    def fit(self) -> Fit:
        """How its training pictures were brought to its shape."""
        return self.training.fit if self.training else "crop"

    @property
    def device(self) -> torch.device:
        return next(chain(self.flow.parameters(), self.flow.buffers()), torch.empty(0)).device

    @property
    def card(self) -> Card:
        return Card(
            shape=self.shape,
            classes=tuple(self.classes),
            unconditional=self.unconditional,
            pixels=self.pixels,
            architecture=self.architecture or Custom(name=type(self.flow.network).__name__),
            parameterization=self.flow.parameterization,
            sampler=self.sampler,
            training=self.training,
            only_time=self.only_time,
            fitted=self.fitted,
            distilled_guidance=self.distilled_guidance,
        )

    def solver_for(self, sampler: Sampler) -> Fitted | None:
        """The fitted solver that stands in for `sampler`, if that changes only the steps and guidance."""
        if sampler != self.sampler.updated({"steps": sampler.steps, "guidance": sampler.guidance}):
            return None
        return {(len(each.times), each.guidance): each for each in self.fitted}.get(
            (sampler.steps, sampler.guidance)
        )

    def require_flow(self) -> None:
        if self.distilled_guidance is not None:
            raise UserError(
                f"This model is a student, distilled to {self.sampler.steps} steps at guidance "
                f"{self.distilled_guidance:g}. "
                "It only samples, with those settings. For anything else, use its teacher."
            )
        if self.only_time is not None:
            raise UserError(
                f"This model was trained at the one time t = {self.only_time:g}, "
                "so it is a one-step denoiser "
                "with no flow to follow. Use it with `denoise`."
            )

    def labels(self, conditions: Sequence[Condition]) -> list[int]:
        """The network's label for each text prompt, class name, class index or None."""
        if self.text is None:
            return [self._class_label(condition) for condition in conditions]
        if numbers := [each for each in conditions if not isinstance(each, str | None)]:
            raise UserError(f"This model takes text prompts, not class numbers such as {numbers[0]}.")
        return self.text([str(each or "") for each in conditions])

    def named(self, condition: Condition) -> Condition:
        """One spelling for each condition: a class by its own name, and the empty prompt as None."""
        if self.text or condition is None:
            return condition or None
        return self.classes[self._class_label(condition)]

    def title(self, condition: Condition) -> str:
        return str(self.named(condition) or "no prompt")

    def _class_label(self, condition: Condition) -> int:
        if condition is None:
            if self.classes and not self.unconditional:
                raise UserError(
                    "This model was trained without class dropout, so it has no unconditional branch. "
                    "Give it a class, and leave the guidance at 1."
                )
            return len(self.classes)
        if not self.classes:
            raise UserError(f"This model has no classes, so it cannot take the prompt {condition!r}.")
        if isinstance(condition, str):
            if (name := normalize("NFC", condition)) in self._labels:
                return self._labels[name]
            alike = [label for known, label in self._labels.items() if known.casefold() == name.casefold()]
            if len(alike) == 1:
                return alike[0]
        if isinstance(condition, Integral) and 0 <= int(condition) < len(self.classes):
            return int(condition)
        raise unknown("class", condition, self.classes)

    def field(self, condition: Condition | Sequence[Condition] = None) -> Field:
        """The unguided velocity `(x, t) -> v`, given one condition for all rows or one per row.

        The network runs in evaluation mode. Gradients flow only if `x` requires them.
        """
        labels = torch.tensor(self.labels(as_list(condition)), device=self.device)

        def velocity(x: Tensor, t: float) -> Tensor:
            if x.shape[1:] != self.shape:
                raise UserError(f"This model takes batches of shape {self.shape}, not {tuple(x.shape[1:])}.")
            if len(labels) not in (1, len(x)):
                raise UserError(f"Give one condition or one per row, not {len(labels)} for {len(x)} rows.")
            training = [module for module in self.flow.modules() if module.training]
            try:
                for module in training:
                    module.training = False
                with torch.set_grad_enabled(torch.is_grad_enabled() and x.requires_grad):
                    label = labels.expand(len(x)) if self.conditional else None
                    return self.flow(x.to(labels.device), t, label).to(x.device)
            finally:
                for module in training:
                    module.training = True

        return velocity

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights and all settings as one safetensors file, atomically."""
        if self.text:
            raise UserError("A text-to-image model is used from its own files, and cannot be saved as ours.")
        write_tensors(Path(path), "model", self.card.model_dump(mode="json"), self.flow.network.state_dict())

    @staticmethod
    def read(path: Path, network: Factory | None = None, precision: Precision = "float32") -> "Model":
        """The model that `save` wrote, on the CPU. Every tensor must be present, expected and in shape."""
        header, weights = read_tensors(path, "model", FORMAT)
        card = Card.checked(header, str(path))
        random = seeded_torch(stream(0, "load"), torch.device("cpu"))  # Leaves the caller's generator alone.
        with random, _no_larger_than(math.inf if network else sum(map(Tensor.numel, weights.values())), path):
            module = build_network(card.architecture, card.shape, len(card.classes), network)
        load_weights(module, weights, str(path))
        return Model(
            Flow(module, card.parameterization, precision).eval(),
            card.shape,
            card.classes,
            unconditional=card.unconditional,
            pixels=card.pixels,
            sampler=card.sampler,
            architecture=card.architecture,
            training=card.training,
            only_time=card.only_time,
            fitted=card.fitted,
            distilled_guidance=card.distilled_guidance,
        )


@contextmanager
def _no_larger_than(stored: float, path: Path) -> Iterator[None]:
    """Refuse a header that claims a far larger network than its file holds, before that memory is touched."""
    room, thread = 2 * stored + 10**6, threading.get_ident()

    def count(module: nn.Module, name: str, weight: Tensor | None) -> None:
        nonlocal room
        room -= weight.numel() if weight is not None and threading.get_ident() == thread else 0
        if room < 0:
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
    return list(condition)
