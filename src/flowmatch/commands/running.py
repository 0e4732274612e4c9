"""Driving a trainer to the end of its plan, with logs, previews and checkpoints on the way."""

import math
import signal
import time
from dataclasses import dataclass
from statistics import fmean

from flowmatch.commands.checkpoints import Checkpoint
from flowmatch.commands.metrics_log import open_log
from flowmatch.commands.previews import preview
from flowmatch.commands.run_folder import RunConfig, RunFolder
from flowmatch.core.errors import DivergedError, UserError
from flowmatch.core.events import Observer, Progress
from flowmatch.core.signals import deferred_stop
from flowmatch.flow import Flow
from flowmatch.models import Model, Provenance
from flowmatch.nets.diffusion import Diffusion
from flowmatch.nets.layers import parameter_count
from flowmatch.pretrained.diffusion import DIFFUSION_SAMPLER
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.assembly import Materials
from flowmatch.training.course_recipes import COURSE_RECIPES
from flowmatch.training.trainer import Step, Trainer
from flowmatch.training.workload import LOG_INTERVAL, Workload


def _default_sampler(config: RunConfig, guided: bool) -> Sampler:
    if isinstance(config.plan.architecture, Diffusion):
        return DIFFUSION_SAMPLER.updated({"guidance": 2 if guided else 1})
    if config.request.recipe in COURSE_RECIPES:
        return Sampler(solver="euler", shift=2, steps=300 if guided else 50, guidance=5 if guided else 1)
    return Sampler(guidance=2 if guided else 1)


@dataclass
class Run:
    folder: RunFolder
    config: RunConfig
    materials: Materials
    trainer: Trainer[Flow]
    started: float
    """When the run would have begun, on `time.monotonic`, had it never been stopped."""

    def resume(self, observe: Observer) -> None:
        """Only the leader reads, so the others need not see the folder."""

        def read() -> Checkpoint | None:
            checkpoint = self.folder.checkpoints.read(observe)
            if checkpoint is None and self.folder.model.exists():
                raise UserError(
                    f"{self.folder.path} has lost its checkpoint. "
                    "To train on from its model, give it to --from."
                )
            return checkpoint

        if checkpoint := self.trainer.team.from_leader(read):
            self.trainer.restore(checkpoint[0])
            self.started -= checkpoint[1]

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def model(self) -> Model:
        """The averaged weights as they are now."""
        data, recipe = self.config.data, self.config.plan.recipe
        unconditional = not data.classes or recipe.class_dropout > 0
        return Model(
            self.trainer.average,
            data.shape,
            data.classes,
            unconditional=unconditional,
            pixels=self.materials.data.in_range,
            sampler=_default_sampler(self.config, bool(data.classes) and unconditional),
            only_time=float(recipe.times[6:]) if recipe.times.startswith("fixed:") else None,
            architecture=self.config.plan.architecture,
            training=Provenance(
                data=data.name,
                fingerprint=data.fingerprint,
                fit=data.fit,
                steps=self.trainer.step,
                recipe=recipe.model_dump(),
            ),
        )

    def description(self) -> str:
        """What was chosen, for the user to read."""
        data, recipe = self.config.data, self.config.plan.recipe
        parameters = parameter_count(self.trainer.flow)
        channels, height, width = data.shape
        begin = f"Resuming at step {self.trainer.step:,}" if self.trainer.step else "Training"
        return (
            f"{begin} on {data.train:,} {'grey' if channels == 1 else 'colour'} {height}x{width} images "
            f"in {len(data.classes) or 'no'} classes, with {data.test:,} held out.\n"
            f"Network: {self.config.plan.architecture.summary}; {parameters:,} parameters.\n"
            f"Plan: {recipe.steps:,} steps of {recipe.batch_size} images "
            f"({recipe.steps * recipe.batch_size / data.train:,.1f} epochs), "
            f"in {self.trainer.flow.precision} on {self.trainer.device}"
            + (f" and {self.trainer.team.size - 1} more" if self.trainer.team.size > 1 else "")
            + (f", in {self.trainer.passes} passes a step." if self.trainer.passes > 1 else ".")
        )

    def finish(self, observe: Observer, checkpoint_seconds: float, previews: bool, tensorboard: bool) -> None:
        """Take the remaining steps. A stop signal, or an exception from `observe`, saves before it acts."""
        trainer, recipe = self.trainer, self.config.plan.recipe
        if not trainer.team.leads:
            with deferred_stop() as stop:
                while self._goes_on(stop):
                    trainer.advance()
            return
        workload = Workload(recipe.steps, recipe.batch_size)
        saved_at = time.monotonic()
        recent: list[Step] = []
        loss = math.nan
        with open_log(self.folder, trainer.step, tensorboard) as log, deferred_stop() as stop:
            while self._goes_on(stop):
                try:
                    step = trainer.advance()
                except Exception:
                    if trainer.step == 0:
                        self.folder.abandon()
                    raise
                recent.append(step)
                if step.loss is not None:
                    loss = step.loss if math.isnan(loss) else loss + 0.02 * (step.loss - loss)
                last, stage = step.number == recipe.steps, recipe.stages_done(step.number)
                ends_stage = stage > recipe.stages_done(step.number - 1)
                if ends_stage and recipe.stages > 1:
                    self.folder.stage(stage).parent.mkdir(exist_ok=True)
                    self.model.save(self.folder.stage(stage))
                if ends_stage or step.number % LOG_INTERVAL == 0:
                    values = self._summary(recent)
                    if previews and (last or step.number % workload.preview_interval == 0):
                        values |= preview(
                            self.model, self.materials, workload, self.folder.preview(step.number)
                        )
                    log(step.number, values)
                    recent.clear()
                if step.loss is not None and time.monotonic() - saved_at >= checkpoint_seconds:
                    self._save()
                    saved_at = time.monotonic()
                detail = f"loss {loss:.4f}" + (f", {trainer.skipped} skipped" if trainer.skipped else "")
                try:
                    observe(Progress("Training", step.number, recipe.steps, detail))
                except BaseException:
                    self._save()
                    raise
            if trainer.skipped == trainer.step > 0:
                raise DivergedError(f"Training diverged: none of its {trainer.step} steps was finite.")
            self._save()

    def _goes_on(self, stop: list[int]) -> bool:
        """A signal to any member stops all of them after the same step."""
        if self.trainer.step == self.trainer.schedule.steps:
            return False
        stopped = bool(self.trainer.team.total(len(stop)))
        if stopped and not stop:
            stop.append(signal.SIGTERM)
        return not stopped

    def _save(self) -> None:
        # The model goes second: at the last step, it is what marks the training as done.
        self.folder.checkpoints.write(self.trainer.state(), self.seconds)
        self.model.save(self.folder.model)
        if self.trainer.step == self.trainer.schedule.steps:
            self.folder.checkpoints.previous.unlink(missing_ok=True)

    def _summary(self, recent: list[Step]) -> dict[str, float | None]:
        losses = [step.loss for step in recent if step.loss is not None]
        return {
            "loss": fmean(losses) if losses else None,
            "learning_rate": recent[-1].learning_rate,
            "skipped": self.trainer.skipped,
            "seconds": round(self.seconds, 2),
        }
