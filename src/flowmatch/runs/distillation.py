"""What `tune` and `distill` share: drawing many-step samples, and fitting a few-step sampler to them."""

import copy
import math
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from time import monotonic

import numpy as np
import torch

from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice, Progress, renamed
from flowmatch.core.files import user_path
from flowmatch.core.folders import claimed, require_writable
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.nets.layers import parameter_count
from flowmatch.options.training import Tune
from flowmatch.runs.checkpoints import Checkpoints
from flowmatch.runs.loop import run_steps
from flowmatch.runtime.devices import batches, pick_precision, rows_per_batch
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.few_steps import FewStepSampler, MatchingLoss
from flowmatch.training.memory import rows_that_fit
from flowmatch.training.plan import Schedule
from flowmatch.training.trainer import Step, Trainer

_SAMPLING_SHARE = 0.35
_MOST_VALUES = 2**30
_SEED_OFFSET = 2**40  # So that the noise which was fitted is not the noise that users will sample.
_CHECKPOINT_SECONDS = 10


@dataclass(frozen=True)
class FewStepResult:
    model: Path
    steps: int
    guidance: float
    error_before: float
    """The mean RMS difference from the many-step sample, on held-out noise, without this fit."""
    error: float
    samples: int
    updates: int
    seconds: float


@contextmanager
def distillation(model: Model, options: Tune) -> Iterator["Distillation"]:
    """Until it is done, its samples and checkpoints are kept in a hidden folder beside its output."""
    out = user_path(options.out)
    model.card.role.require_flow()
    if model.conditioning.takes_text:
        raise UserError("A text-to-image model cannot be tuned or distilled here: that would need captions.")
    if out.suffix != ".safetensors" or out.is_dir():
        raise UserError(f"{option('out')} must name a .safetensors file, not {out}.")
    if out.exists() and not options.overwrite:
        raise UserError(f"{out} exists. Choose another {option('out')}, or add {option('overwrite', True)}.")
    require_writable(out.parent)
    weights = [zlib.crc32(weight.numpy(force=True).tobytes()) for weight in model.flow.parameters()]
    call = repr(
        [type(options), options.steps, options.guidance, options.minutes * 1.0, options.seed, weights]
    )
    folder = out.with_name(f".{out.name}.unfinished")
    with claimed(folder):
        yield Distillation(model, options, folder / f"{zlib.crc32(call.encode()):08x}")
    shutil.rmtree(folder, ignore_errors=True)


class Distillation:
    def __init__(self, model: Model, options: Tune, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.model, self.options, self.checkpoints = model, options, Checkpoints(folder)
        self._state, spent = self.checkpoints.read(options.observe) or ({"drawn": torch.tensor(0)}, 0.0)
        self.started, self.seconds = monotonic() - spent, 60 * options.minutes
        self.guidance = model.sampler.guidance if options.guidance is None else options.guidance
        self.seed, self.rows = options.seed + _SEED_OFFSET, rows_per_batch(model.state_shape, model.device)
        if spent:
            options.observe(Notice(f"Resuming after {spent:.0f} of {self.seconds:.0f} seconds."))

    def working_copy(self) -> Model:
        """The model with weights of its own, in the precision that is fastest here."""
        flow = copy.deepcopy(self.model.flow).eval()
        flow.precision = pick_precision(None, self.model.device)
        return Model.of(flow, self.model.card)

    def sampler(self, steps: int) -> Sampler:
        """The model's own, if that is a multistep one."""
        solver = "dpm2" if self.model.sampler.solver == "dpm2" else "ab2"
        return self.model.sampler.updated({"solver": solver, "steps": steps, "guidance": self.guidance})

    def draw(self, steps: int, batch_size: int) -> None:
        """Sample in that many steps, for a share of the time. The last tenth, up to 200, is held out."""
        model, budget, drawn = (
            self.working_copy().on_states(),
            _SAMPLING_SHARE * self.seconds,
            int(self._state["drawn"]),
        )
        # A large network is slow enough per row that small batches cost nothing, and keep to the time.
        rows, values = (
            max(self.rows // 8, 1) if parameter_count(model.flow) > 10**7 else self.rows,
            math.prod(model.state_shape),
        )
        most, sampler = max(_MOST_VALUES // values, 16), self.sampler(steps)
        generation = Generation(model, model.prompts, most, sampler, self.seed, batch_size=rows, first=drawn)
        path = self.checkpoints.folder / "samples.f16"
        with path.open("ab", buffering=0) as file:
            file.truncate(2 * values * drawn)
            for batch in generation.batches() if "counters" not in self._state else ():
                file.write(batch.half().numpy().tobytes())
                drawn, elapsed = drawn + len(batch), monotonic() - self.started
                self._state = {"drawn": torch.tensor(drawn)}
                self.checkpoints.write(self._state, elapsed)
                self.options.observe(Progress("Sampling in many steps, seconds", int(elapsed), round(budget)))
                if elapsed * (1 + 0.5 * rows / drawn) > budget and drawn >= 8:
                    break
        samples = torch.from_numpy(np.fromfile(path, np.float16)).view(-1, *model.state_shape)
        self._held_out = range(drawn - min(max(drawn // 10, 4), 200), drawn)
        self._loss = MatchingLoss(samples, self.seed, batch_size)

    def fit(self, sampler: FewStepSampler, rate: float, optimizer: str) -> None:
        """Train `sampler` for the rest of the time."""
        numbers = {"optimizer": optimizer, "learning_rate": rate, "warmup_steps": 5, "decay_share": 0.7}
        schedule = Schedule.checked(
            numbers | {"steps": 10**6, "precision": sampler.flow.precision, "seed": self.seed}
        )
        loss = replace(self._loss, samples=self._loss.samples[: self._held_out.start])
        rows = max(
            rows_that_fit(self.working_copy()) // (self.options.steps * (1 + (sampler.guidance != 1))), 1
        )
        self._trainer = trainer = Trainer(
            sampler, loss, schedule, self.model.device, passes=math.ceil(loss.batch_size / rows)
        )
        sampler.eval()  # No dropout, and no change to batch statistics.
        if "counters" in self._state:
            trainer.restore(self._state)
        times = [monotonic()]

        def keep_to_the_clock(step: Step) -> None:
            times.append(monotonic())
            left = int((self.started + self.seconds - 1 - times[-1]) / fmean(np.diff(times[-51:])))
            trainer.schedule = schedule.updated({"steps": max(step.number + left, 5)})

        def save() -> None:
            self.checkpoints.write(self._state | trainer.state(), monotonic() - self.started)

        run_steps(
            trainer, [keep_to_the_clock], save, _CHECKPOINT_SECONDS, renamed(self.options.observe, "Fitting")
        )

    @torch.no_grad()
    def error(self, sampler: FewStepSampler) -> float:
        parts = (
            list(self._held_out[rows.start : rows.stop]) for rows in batches(len(self._held_out), self.rows)
        )
        return float(torch.cat([self._loss.errors(sampler, rows) for rows in parts]).mean())

    def final_error(self, model: Model, sampler: Sampler, fitted: Fitted | None) -> float:
        """On the held-out noise, as `sample` would take the steps."""
        rows = self._held_out
        samples = Generation(
            model.on_states(), model.prompts, rows.stop, sampler, self.seed, fitted=fitted, first=rows.start
        ).samples()
        return float(
            (samples - self._loss.samples[rows.start :]).reshape(len(rows), -1).square().mean(1).sqrt().mean()
        )

    def finish(self, model: Model, before: float, after: float) -> FewStepResult:
        model.save(out := user_path(self.options.out))
        counts, seconds = (self._held_out.stop, self._trainer.step), round(monotonic() - self.started, 1)
        return FewStepResult(out, self.options.steps, self.guidance, before, after, *counts, seconds)
