"""Part B's trainings: their folders, their size at each scale, and what they logged."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

import flowmatch as fm
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice, Observer, renamed
from flowmatch.core.settings import Scale
from flowmatch.data import ImageSet, open_data
from flowmatch.data.reading import RULES, Rules
from flowmatch.flow import Flow
from flowmatch.lessons.exhibit import Exhibit
from flowmatch.models import Model
from flowmatch.nets.families import preset
from flowmatch.runs.folder import RunFolder
from flowmatch.runtime.devices import pick_device, pick_precision
from flowmatch.training.recipes import RECIPES
from flowmatch.training.workload import PASSES_PER_TRAINING_IMAGE

OURS = "fast"
_QUICK_IMAGES = 5000
_QUICK_WIDTHS = {"course-denoiser": 16, "course-pure-noise": 16, "course-time": 24, "course-class": 24}
_QUICK_DENOISERS = {"batch_size": 32, "learning_rate": 0.002}
_QUICK_GUIDED_STEPS = 100

SHRUNK = [
    f"Part B trains on at most {_QUICK_IMAGES:,} digits in place of 60,000, for the same number of epochs.",
    f"The denoisers have width {_QUICK_WIDTHS['course-denoiser']} in place of 128, "
    f"and the flows {_QUICK_WIDTHS['course-class']} in place of 64.",
    f"The denoisers take batches of {_QUICK_DENOISERS['batch_size']} at a rate of "
    f"{_QUICK_DENOISERS['learning_rate']}, in place of 256 at 0.0001.",
    f"Guided digits take {_QUICK_GUIDED_STEPS} Euler steps in place of 300.",
]


@dataclass(frozen=True)
class PartB:
    source: str
    scale: Scale
    folder: Path
    device: str | None
    observe: Observer

    @cached_property
    def rules(self) -> Rules:
        """Those by which the folder's earlier trainings read the data."""
        configs = (RunFolder(run).read_config() for run in (self.folder / "runs").glob("*/"))
        return next((config.rules for config in configs if config), RULES)

    @cached_property
    def data(self) -> ImageSet:
        data = open_data(self.source, size=28, channels=1, rules=self.rules, observe=self.observe)
        if len(data.classes) < 2 or not len(data.test):
            raise UserError(
                f"Part B needs classes and held-out images, as MNIST has, and {data.name} lacks them."
            )
        return data.limited(self._limit(data))

    @property
    def identity(self) -> str:
        return self.data.fingerprint

    @property
    def guided_steps(self) -> int:
        return _QUICK_GUIDED_STEPS if self.scale == "quick" else 300

    def options(self, recipe: str) -> dict[str, Any]:
        """What `train` is given besides the recipe."""
        quick = self.scale == "quick"
        options: dict[str, Any] = {"size": 28, "grey": True, "seed": 180}
        options |= {"limit": len(self.data.train)} if quick else {}
        if recipe == OURS:
            return options | {"minutes": 0.5 if quick else 2, "snapshots": 10}
        network = RECIPES[recipe].options["network"]
        if quick:
            options["network"] = f"{network}:{_QUICK_WIDTHS[network]}"
            options |= _QUICK_DENOISERS if RECIPES[recipe].options["times"].startswith("fixed") else {}
        return options

    def cite(self, recipe: str, exhibit: Exhibit) -> None:
        written = "".join(f", {name}={value!r}" for name, value in self.options(recipe).items())
        exhibit.calls[f"fm.train({self.data.name!r}, 'runs/{recipe}', recipe={recipe!r}{written})"] = []

    def require_same_data(self) -> None:
        for run in (self.folder / "runs").glob("*/"):
            if not (config := RunFolder(run).read_config()):
                continue
            # A training without classes has another fingerprint of the same images.
            data = open_data(
                self.source, size=28, channels=1, classes=config.request.classes, rules=config.rules
            )
            if config.data.fingerprint != data.fingerprint:
                raise UserError(
                    f"{self.folder} holds trainings on other data. Choose another {option('out')}."
                )

    def trained(self, recipe: str, exhibit: Exhibit) -> "Training":
        """Train, resume, or find that it is done."""
        run, options = RunFolder(self.folder / "runs" / recipe), self.options(recipe)
        self.cite(recipe, exhibit)
        observe = renamed(self.observe, f"Training {recipe}")
        fm.train(
            self.source,
            run.path,
            recipe=recipe,
            **options,
            device=self.device,
            rules=self.rules,
            previews=False,
            report=False,
            observe=lambda event: None if isinstance(event, Notice) else observe(event),
        )
        return Training(run, self.device)

    def training_seconds(self, recipe: str) -> float:
        """Roughly what is left."""
        left = 1 - RunFolder(self.folder / "runs" / recipe).progress()
        if recipe == OURS:
            return left * 60 * self.options(recipe)["minutes"]
        passes = PASSES_PER_TRAINING_IMAGE * (RECIPES[recipe].epochs or 0) * len(self.data.train)
        return left and left * passes * self.seconds_per_pass(recipe, training=True)

    @torch.no_grad()
    def seconds_per_pass(self, recipe: str, training: bool = False) -> float:
        architecture, device = (
            preset({**RECIPES[recipe].options, **self.options(recipe)}["network"]),
            pick_device(self.device),
        )
        assert architecture is not None
        precision = pick_precision(None if training else "float32", device)
        flow = Flow(architecture.build(self.data.shape, len(self.data.classes)), precision=precision).to(
            device
        )
        x = torch.randn(32, *self.data.shape, device=device)
        flow(x, 0.5).cpu()
        started = time.perf_counter()
        flow(x, 0.5).cpu()
        return (time.perf_counter() - started) / len(x)

    def _limit(self, data: ImageSet) -> int | None:
        return min(_QUICK_IMAGES, len(data.train)) if self.scale == "quick" else None


@dataclass(frozen=True)
class Training:
    run: RunFolder
    device: str | None

    def after(self, epoch: int) -> Model:
        return fm.load(self.run.stage(epoch), device=self.device)

    def logged(self, name: str) -> list[float]:
        return [record[name] for record in self.run.read_metrics()]

    @cached_property
    def _epochs(self) -> np.ndarray:
        """The epoch, from 0, of each line of the log."""
        config = self.run.read_config()
        assert config is not None
        stages_done: Callable[[int], int] = config.plan.recipe.stages_done
        return np.array([stages_done(int(step) - 1) for step in self.logged("step")])

    @property
    def epoch_losses(self) -> list[float]:
        steps = np.diff([0, *self.logged("step")])
        losses = np.array(self.logged("loss"), float)
        return (np.bincount(self._epochs, steps * losses) / np.bincount(self._epochs, steps)).tolist()

    @property
    def epoch_seconds(self) -> list[float]:
        return list(dict(zip(self._epochs, self.logged("seconds"), strict=True)).values())
