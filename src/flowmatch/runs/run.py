"""A training run: its trainer, and what each step leaves in its folder."""

import copy
import time
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import torch
from torch import Tensor, nn

from flowmatch.core.errors import DivergedError, UserError, option
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.flow import Flow
from flowmatch.models import Model, Provenance
from flowmatch.nets.layers import parameter_count
from flowmatch.options.training import Train
from flowmatch.runs.checkpoints import Checkpoint
from flowmatch.runs.folder import RunConfig, RunFolder
from flowmatch.runs.log import Log, open_log
from flowmatch.runs.loop import Consumer, run_steps
from flowmatch.runs.previews import preview
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.recipes import RECIPES
from flowmatch.training.setup import TrainingSetup
from flowmatch.training.trainer import Step, Trainer
from flowmatch.training.workload import LOG_INTERVAL, Workload

_DIVERGED_RATIO = 1.5
_FEWEST_JUDGED_STEPS = 25  # Without room for a warm-up, even the default rate overshoots at first.
_AUTOGUIDED_SAMPLER = Sampler(steps=12, guidance=2)


class _ZeroNetwork(nn.Module):
    """The network that has learned nothing."""

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None) -> Tensor:
        return torch.zeros_like(x)


@dataclass
class Run:
    folder: RunFolder
    config: RunConfig
    setup: TrainingSetup
    trainer: Trainer[Flow]
    started: float
    """When the run would have begun, on `time.monotonic`, had it never been stopped."""
    _weak: nn.Module | None = None
    _unlogged: list[Step] = field(default_factory=list)

    def __post_init__(self) -> None:
        untrained = Flow(_ZeroNetwork(), self.config.plan.parameterization).eval()
        self._untrained_loss = max(map(self._probe, (self.trainer.average, untrained)))
        parent = self.setup.parent
        training = parent.card.training if parent else None
        if parent and training and training.fingerprint == self.config.data.fingerprint:
            # A run that only goes on would soon be too like its own snapshot to be guided by it.
            self._weak = parent.flow.to(self.trainer.device).weak

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def model(self) -> Model:
        """The averaged weights as they are now."""
        data, plan = self.config.data, self.config.plan
        training = Provenance(
            fingerprint=data.fingerprint,
            fit=data.fit,
            rules=self.config.rules,
            labels=self.config.request.labels,
            steps=self.trainer.step,
            recipe=plan.recipe.model_dump(),
        )
        average, card = self.trainer.average, self.setup.card(plan).updated({"training": training})
        if self._weak is None:
            return Model.of(average, card)
        flow = Flow(average.network, average.parameterization, average.precision).eval()
        flow.weak = self._weak
        return Model.of(flow, card).updated(autoguided=True, sampler=_AUTOGUIDED_SAMPLER)

    def restore(self, observe: Observer) -> None:
        """Only the leader reads the checkpoint, so the others need not see the folder."""

        def read() -> Checkpoint | None:
            checkpoint = self.folder.checkpoints.read(observe)
            if checkpoint is None and self.folder.model.exists():
                raise UserError(
                    f"{self.folder.path} has lost its checkpoint. To train on from its model, "
                    f"give it to {option('from_model')}."
                )
            return checkpoint

        if checkpoint := self.trainer.group.from_leader(read):
            self.trainer.restore(checkpoint[0])
            self.started -= checkpoint[1]
            if weak := {key[5:]: value for key, value in checkpoint[0].items() if key.startswith("weak.")}:
                self._weak = copy.deepcopy(self.trainer.average.network)
                self._weak.load_state_dict(weak)

    def finish(self, options: Train) -> None:
        """Take the steps that are left."""
        options.observe(Notice(self._description()))
        if not self.trainer.group.is_leader:
            return run_steps(self.trainer, [], lambda: None, 0, ignore)
        try:
            with open_log(self.folder, self.trainer.step, options.tensorboard) as log:
                consumers: list[Consumer] = [
                    self._require_learning,
                    self._keep_weak,
                    self._keep_stage,
                    partial(self._log, log, options.previews),
                ]
                run_steps(self.trainer, consumers, self._save, options.checkpoint_seconds, options.observe)
        except Exception:
            if self.trainer.step == 0:
                self.folder.abandon()
            raise

    @torch.no_grad()
    def _probe(self, flow: Flow) -> float:
        """The loss on a few rows of the first batch, always with the same noise."""
        with seeded_torch(stream(0, "probe"), self.trainer.device):
            return float(
                self.trainer.loss(flow, 0, slice(0, None, -(-self.config.plan.recipe.batch_size // 16)))
            )

    def _require_learning(self, step: Step) -> None:
        """A rate that is too high can wreck a model without any number ceasing to be finite."""
        request = self.config.request
        at_default_rate = request.learning_rate == RECIPES[request.recipe].options.get("learning_rate")
        is_trial = step.number < _FEWEST_JUDGED_STEPS and at_default_rate
        if step.number < self.trainer.schedule.steps or is_trial:
            return
        if (ratio := self._probe(self.trainer.average) / max(self._untrained_loss, 1e-12)) > _DIVERGED_RATIO:
            self.folder.model.unlink(missing_ok=True)  # An earlier checkpoint would pass for unfinished.
            raise DivergedError(
                f"Training diverged: its loss ended {ratio:,.1f} times as high as an untrained model's. "
                f"Try a lower {option('learning_rate')} in a new folder."
            )

    def _keep_weak(self, step: Step) -> None:
        if step.number == self.config.plan.recipe.weak_step and self._weak is None:
            self._weak = copy.deepcopy(self.trainer.average.network)

    def _keep_stage(self, step: Step) -> None:
        recipe = self.config.plan.recipe
        if recipe.ends_stage(step.number) and recipe.stages > 1:
            path = self.folder.stage(recipe.stages_done(step.number))
            path.parent.mkdir(exist_ok=True)
            self.model.save(path)

    def _log(self, log: Log, previews: bool, step: Step) -> None:
        recipe = self.config.plan.recipe
        self._unlogged.append(step)
        if not (recipe.ends_stage(step.number) or step.number % LOG_INTERVAL == 0):
            return
        losses = [each.loss for each in self._unlogged if each.loss is not None]
        values = {"loss": fmean(losses) if losses else None, "learning_rate": step.learning_rate}
        values |= {"skipped": self.trainer.skipped, "seconds": round(self.seconds, 2)}
        workload = Workload(recipe.steps, recipe.batch_size, decodes=self.setup.codec.is_latent)
        if previews and (step.number == recipe.steps or step.number % workload.preview_interval == 0):
            values |= preview(self.model, self.setup.loss(recipe), workload, self.folder.preview(step.number))
        log(step.number, values)
        self._unlogged.clear()

    def _save(self) -> None:
        # The model goes second: at the last step, it is what marks the training as done.
        weak = {} if self._weak is None else self._weak.state_dict(prefix="weak.")
        self.folder.checkpoints.write(self.trainer.state() | weak, self.seconds)
        self.model.save(self.folder.model)
        if self.trainer.step == self.trainer.schedule.steps:
            self.folder.checkpoints.previous.unlink(missing_ok=True)

    def _description(self) -> str:
        data, plan, trainer = self.config.data, self.config.plan, self.trainer
        (channels, height, width), recipe, count = data.shape, plan.recipe, len(self.setup.data.train)
        kind = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
        space = ", on an autoencoder's latents" * self.setup.codec.is_latent
        begin = f"Resuming at step {trainer.step:,}" if trainer.step else "Training"
        return (
            f"{begin} on {count:,} {kind} {height}x{width} images "
            f"in {len(data.classes) or 'no'} classes, with {data.test:,} held out.\n"
            f"Network: {plan.architecture.summary}; {parameter_count(trainer.flow):,} parameters{space}.\n"
            f"Plan: {recipe.steps:,} steps of {recipe.batch_size} images "
            f"({recipe.steps * recipe.batch_size / count:,.1f} epochs), "
            f"in {trainer.flow.precision} on {trainer.device}"
            + (f" and {trainer.group.size - 1} more" if trainer.group.size > 1 else "")
            + (f", in {trainer.passes} passes a step." if trainer.passes > 1 else ".")
        )
