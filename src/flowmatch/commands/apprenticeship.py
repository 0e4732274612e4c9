"""What `tune` and `distill` share: drawing many-step samples, and fitting a shortcut to them in time."""

import copy
import math
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import Literal

import torch

from flowmatch.commands.image_folder import require_writable
from flowmatch.core.allocator import keep_freed_memory
from flowmatch.core.devices import batches, pick_precision, rows_per_batch
from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, Progress
from flowmatch.core.files import PathLike, user_path
from flowmatch.core.randomness import seeded_noise
from flowmatch.core.specs import positive
from flowmatch.flow import Flow
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.nets.layers import parameter_count
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.memory import rows_that_fit
from flowmatch.training.recipe import Schedule
from flowmatch.training.shortcuts import Imitation, Shortcut
from flowmatch.training.trainer import Trainer

_TEACHING_SHARE = 0.35
_MOST_VALUES = 2**30
_SEED_OFFSET = 2**40  # So that the noise which was fitted is not the noise that users will sample.


@dataclass(frozen=True)
class Accelerated:
    model: Path
    steps: int
    guidance: float
    error_before: float
    """The mean RMS difference from the many-step sample, on held-out noise, without this fit."""
    error: float
    samples: int
    updates: int
    seconds: float


class Apprenticeship:
    def __init__(
        self,
        model: Model,
        out: PathLike,
        steps: int,
        most_steps: int,
        guidance: float | None,
        minutes: float,
        seed: int,
        overwrite: bool,
        observe: Observer,
    ) -> None:
        self.started = monotonic()
        model.require_flow()
        if model.text:
            raise UserError(
                "A text-to-image model cannot be tuned or distilled here: that would need captions."
            )
        if not 1 <= steps <= most_steps:
            raise UserError(f"The steps must be from 1 to {most_steps}, not {steps}.")
        self.out = user_path(out)
        if self.out.suffix != ".safetensors" or self.out.is_dir():
            raise UserError(f"--out must name a .safetensors file, not {out}.")
        if self.out.exists() and not overwrite:
            raise UserError(f"{out} exists. Choose another --out, or add --overwrite.")
        require_writable(self.out.parent)
        keep_freed_memory()
        self.model, self.steps, self.observe = model, steps, observe
        self.guidance = model.sampler.guidance if guidance is None else guidance
        self.seed, self.seconds = seed + _SEED_OFFSET, 60 * positive("The minutes", minutes)
        self.rows = rows_per_batch(model.shape, model.device)
        self.precision = pick_precision(None, model.device)

    def flow_copy(self) -> Flow:
        flow = copy.deepcopy(self.model.flow).eval()
        flow.precision = self.precision
        return flow

    def examples(self, steps: int, batch_size: int) -> Imitation:
        """Samples of that many steps, for a share of the time. The last tenth, up to 200, is held out."""
        model, budget, parts = replace(self.model, flow=self.flow_copy()), _TEACHING_SHARE * self.seconds, []
        # A large network is slow enough per row that small batches cost nothing, and keep to the time.
        large = parameter_count(model.flow) > 10**7
        most = max(_MOST_VALUES // math.prod(model.shape), 16)
        generation = Generation(
            model,
            model.prompts,
            most,
            self.sampler(steps),
            self.seed,
            batch_size=max(self.rows // 8, 1) if large else None,
        )
        for batch in generation.batches():
            parts.append(batch.half())
            elapsed = monotonic() - self.started
            self.observe(Progress("Sampling in many steps, seconds", int(elapsed), round(budget)))
            if elapsed * (1 + 0.5 / len(parts)) > budget and sum(map(len, parts)) >= 8:
                break
        samples = torch.cat(parts)
        self._held_out = range(len(samples) - min(max(len(samples) // 10, 4), 200), len(samples))
        labels = torch.tensor(model.labels(model.prompts)) if model.classes else None
        self._all = Imitation(samples, labels, self.seed, batch_size)
        return replace(self._all, samples=samples[: self._held_out.start])

    def fit(
        self, shortcut: Shortcut, imitation: Imitation, rate: float, optimizer: Literal["adam", "muon"]
    ) -> tuple[Shortcut, int]:
        """The fitted shortcut, and the number of updates that the rest of the time allowed."""
        schedule = Schedule(
            steps=10**6,
            precision=self.precision,
            seed=self.seed,
            optimizer=optimizer,
            learning_rate=rate,
            weight_decay=0,
            warmup_steps=5,
            decay_share=0.7,
            gradient_clip=1,
            average_power=None,
        )
        model, evaluations = self.model, self.steps * (1 + (shortcut.guidance != 1))
        flow, label = self.flow_copy().requires_grad_(True), 0 if model.classes else None
        rows = max(rows_that_fit(flow, model.shape, model.device, label, 1) // evaluations, 1)
        trainer = Trainer(
            shortcut, imitation, schedule, model.device, passes=math.ceil(imitation.batch_size / rows)
        )
        shortcut.eval()  # No dropout, and no change to batch statistics.
        durations, end = [], self.started + self.seconds - 1
        while trainer.step < trainer.schedule.steps:
            began = monotonic()
            loss = trainer.advance().loss
            durations.append(monotonic() - began)
            left = int((end - monotonic()) / fmean(durations[-50:]))
            trainer.schedule = schedule.updated({"steps": max(trainer.step + left, 5)})
            self.observe(
                Progress("Fitting", trainer.step, trainer.schedule.steps, f"error {loss or math.nan:.4f}")
            )
        return shortcut, trainer.step

    @torch.no_grad()
    def error(self, shortcut: Shortcut) -> float:
        runs = (
            list(self._held_out[rows.start : rows.stop]) for rows in batches(len(self._held_out), self.rows)
        )
        return float(torch.cat([self._all.errors(shortcut, rows) for rows in runs]).mean())

    def final_error(self, model: Model, fitted: Fitted | None = None) -> float:
        """In few steps, as `sample` would take them."""
        rows = self._held_out
        prompts = [model.prompts[row % len(model.prompts)] for row in rows]
        sampler = model.sampler if model.distilled_guidance is not None else self.sampler(self.steps)
        noise = seeded_noise(self.seed, rows, model.shape)
        samples = Generation(model, prompts, len(rows), sampler, noise=noise, fitted=fitted).samples()
        return float(
            (samples - self._all.samples[rows.start :]).reshape(len(rows), -1).square().mean(1).sqrt().mean()
        )

    def finish(self, model: Model, before: float, after: float, updates: int) -> Accelerated:
        self.out.parent.mkdir(parents=True, exist_ok=True)
        model.save(self.out)
        seconds = round(monotonic() - self.started, 1)
        return Accelerated(
            self.out, self.steps, self.guidance, before, after, len(self._all.samples), updates, seconds
        )

    def sampler(self, steps: int) -> Sampler:
        """The model's own, if that is a multistep one."""
        solver = "dpm2" if self.model.sampler.solver == "dpm2" else "ab2"
        return self.model.sampler.updated({"solver": solver, "steps": steps, "guidance": self.guidance})
