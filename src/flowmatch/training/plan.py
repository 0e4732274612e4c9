"""Every number that training follows, resolved and stored with the run."""

from typing import Literal

from pydantic import PositiveInt

from flowmatch.core.settings import Precision, Settings
from flowmatch.nets import AnyArchitecture


class Schedule(Settings):
    """How a loss becomes updates."""

    steps: PositiveInt
    precision: Precision
    seed: int
    optimizer: Literal["muon", "adam"]
    adam_betas: tuple[float, float] = (0.9, 0.99)
    learning_rate: float
    weight_decay: float = 0
    """It acts on the weights that Muon updates."""
    warmup_steps: PositiveInt
    decay_share: float
    """The rate falls linearly to zero over this last share of the steps."""
    gradient_clip: float | None = 1
    average_power: float | None = None
    """Step n enters the averaged weights in proportion to n to this power. With None, only the last does."""
    stages: PositiveInt = 1
    """Equal parts of the run, such as epochs. The model at the end of each is kept."""
    stage_decay: float = 1.0
    """The learning rate is multiplied by this after each stage."""

    def stages_done(self, step: int) -> int:
        return step * self.stages // self.steps

    def ends_stage(self, step: int) -> bool:
        return self.stages_done(step) > self.stages_done(step - 1)

    def rate(self, step: int) -> float:
        """The learning rate of the update that follows `step` finished ones."""
        decay = (self.steps - step) / max(self.decay_share * self.steps, 1)
        peak = self.learning_rate * self.stage_decay ** self.stages_done(step)
        return peak * min((step + 1) / self.warmup_steps, 1, decay)


class Hyperparameters(Schedule):
    """A schedule, and how each batch is drawn and scored."""

    batch_size: PositiveInt
    mirror: bool
    class_dropout: float
    weighting: str
    times: str
    stratified_times: bool
    pairing: str
    floor: float
    weak_step: int | None = None
    """The step whose averaged weights are kept as the weaker model that guidance steers away from."""


class Plan(Settings):
    architecture: AnyArchitecture
    parameterization: str
    recipe: Hyperparameters
