"""Every number that training follows, resolved and stored with the run."""

from typing import Literal

from pydantic import PositiveInt

from flowmatch.core.devices import Precision
from flowmatch.core.settings import Settings
from flowmatch.nets import Architecture


class Common(Settings):
    """What follows from the request, whichever recipe it names."""

    steps: PositiveInt
    batch_size: PositiveInt
    precision: Precision
    seed: int
    mirror: bool
    class_dropout: float

    weighting: str
    times: str
    pairing: str
    floor: float


class Schedule(Settings):
    """How a loss becomes updates."""

    steps: PositiveInt
    precision: Precision
    seed: int
    optimizer: Literal["muon", "adam"]
    adam_betas: tuple[float, float] = (0.9, 0.99)
    learning_rate: float
    weight_decay: float
    """Of the weights that Muon updates."""
    warmup_steps: PositiveInt
    decay_share: float
    """The rate falls linearly to zero over this last share of the steps."""
    gradient_clip: float | None
    average_power: float | None
    """Step n enters the averaged weights in proportion to n to this power. With None, only the last does."""
    stages: PositiveInt = 1
    """Equal parts of the run, such as epochs. The model at the end of each is kept."""
    stage_decay: float = 1.0
    """Of the learning rate, after each stage."""

    def stages_done(self, step: int) -> int:
        return step * self.stages // self.steps

    def rate(self, step: int) -> float:
        """The learning rate of the update that follows `step` finished ones."""
        decay = (self.steps - step) / max(self.decay_share * self.steps, 1)
        peak = self.learning_rate * self.stage_decay ** self.stages_done(step)
        return peak * min((step + 1) / self.warmup_steps, 1, decay)


class Recipe(Schedule, Common):
    stratified_times: bool


class Plan(Settings):
    architecture: Architecture
    parameterization: str
    recipe: Recipe
