"""The named ways to train."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flowmatch.nets import Architecture
from flowmatch.sampling.sampler import Sampler

Numbers = dict[str, Any]
"""Fields of `Hyperparameters`."""


def _usual_sampler(architecture: Architecture, guided: bool) -> Sampler:
    return Sampler(**architecture.sampler, guidance=2 if guided else 1)


@dataclass(frozen=True)
class Recipe:
    numbers: Callable[[int, Architecture], Numbers]
    """For so many steps of a network."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """They stand in for the options that a user leaves out."""
    epochs: int | None = None
    """Its own length, for when no budget is given."""
    adapts: bool = False
    """Whether the network may suit its dropout, batch and parameterization to the run."""
    sampler: Callable[[Architecture, bool], Sampler] = _usual_sampler
    """The default of its models, given whether they can be guided."""


def _fast(steps: int, architecture: Architecture) -> Numbers:
    """The most quality for the time: Muon, a rate that falls to zero, and stratified times."""
    rate, muon = architecture.learning_rate(steps), architecture.optimizer == "muon"
    return {
        "stratified_times": True,
        "optimizer": architecture.optimizer,
        "learning_rate": float(f"{rate:.3g}"),
        # Weights are then forgotten over about half of the run.
        "weight_decay": float(f"{min(2 / (rate * steps), 0.3):.3g}") if muon else 0,
        "warmup_steps": max(1, round(0.03 * steps)),
        "decay_share": architecture.decay_share(steps),
        "average_power": 16.97,  # EDM2's relative width of 0.05.
    }


def _plain(steps: int, architecture: Architecture) -> Numbers:
    """The field's standard, after torchcfm: Adam at a constant rate, clipping, and averaged weights."""
    return _fast(steps, architecture) | {
        "stratified_times": False,
        "optimizer": "adam",
        "adam_betas": (0.9, 0.999),
        "learning_rate": 2e-4,
        "weight_decay": 0,
        "warmup_steps": min(max(1, steps // 20), 5000),
        "decay_share": 0,
    }


def _course(options: Mapping[str, Any], epochs: int, decay: float = 1.0) -> Recipe:
    """Adam alone. With a budget other than its own, its epochs become equal shares of that budget."""

    def numbers(steps: int, architecture: Architecture) -> Numbers:
        bare = {"warmup_steps": 1, "gradient_clip": None, "average_power": None}
        return _plain(steps, architecture) | bare | {"stages": min(epochs, steps), "stage_decay": decay}

    def sampler(architecture: Architecture, guided: bool) -> Sampler:
        if architecture.sampler:
            return _usual_sampler(architecture, guided)
        return Sampler(solver="euler", shift=2, steps=300 if guided else 50, guidance=5 if guided else 1)

    return Recipe(numbers, options, epochs, sampler=sampler)


def _course_denoiser(task: str, t: float) -> Recipe:
    """Its squared error on [0, 1] is a quarter of ours, and its noise level is our t = 1 / (1 + 2 sigma)."""
    objective = {"parameterization": "clean", "weighting": "constant:0.25", "times": f"fixed:{t:g}"}
    sizes = {"network": f"course-{task}", "batch_size": 256, "learning_rate": 1e-4, "classes": False}
    return _course(objective | sizes, epochs=5)


def _course_flow(task: str, rate: float, decay: float) -> Recipe:
    objective = {"parameterization": "course", "weighting": "course", "times": "shifted:2"}
    sizes = {"network": f"course-{task}", "batch_size": 64, "learning_rate": rate, "classes": task == "class"}
    return _course(objective | sizes, epochs=10, decay=decay)


RECIPES = {
    "fast": Recipe(_fast, adapts=True),
    "plain": Recipe(_plain),
    "course-denoiser": _course_denoiser("denoiser", 0.5),
    "course-pure-noise": _course_denoiser("pure-noise", 0),
    "course-time": _course_flow("time", 1e-2, 0.1**0.1),
    "course-class": _course_flow("class", 1e-2, 0.1**0.1),
    "course-class-constant": _course_flow("class", 3e-3, 1),
}
