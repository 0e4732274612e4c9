"""From a plan to a trainer with its first weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from flowmatch.codecs.pixels import Pixels
from flowmatch.conditioning import Conditioning, for_training
from flowmatch.core.errors import UserError, option
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising, Flow
from flowmatch.models import Card, Model
from flowmatch.models.roles import OneStepDenoiser, Role
from flowmatch.nets import Factory, build_network
from flowmatch.runtime.group import ALONE, ProcessGroup
from flowmatch.training.batches import ImageLoss
from flowmatch.training.fine_tuning import inherit
from flowmatch.training.memory import rows_that_fit
from flowmatch.training.plan import Plan
from flowmatch.training.recipes import RECIPES
from flowmatch.training.request import Request
from flowmatch.training.trainer import Trainer


@dataclass(frozen=True)
class TrainingSetup:
    """A request together with the live objects that it names."""

    request: Request
    data: ImageSet
    objective: Denoising
    device: torch.device
    factory: Factory | None = None
    parent: Model | None = None
    """The model to fine-tune."""
    group: ProcessGroup = ALONE
    micro_batch: int | None = None
    unused_classes: int = 0
    """Of the parent's network, if the data has none."""

    @cached_property
    def conditioning(self) -> Conditioning:
        chosen = for_training(self.data, self.request)
        return chosen if chosen.is_conditional else Conditioning(unused_classes=self.unused_classes)

    def card(self, plan: Plan) -> Card:
        """That of the model which `plan` trains."""
        name, _, time = plan.recipe.times.partition(":")
        return Card(
            shape=self.data.shape,
            codec=Pixels(clipped=self.data.in_range),
            pixel_format=self.data.pixel_format,
            conditioning=self.conditioning,
            architecture=plan.architecture,
            parameterization=plan.parameterization,
            role=OneStepDenoiser(time=float(time)) if name == "fixed" else Role(),
            sampler=RECIPES[self.request.recipe].sampler(plan.architecture, self.conditioning.can_guide),
        )

    def trainer(self, plan: Plan) -> Trainer[Flow]:
        recipe, processes = plan.recipe, self.group.size
        if recipe.batch_size < processes:
            raise UserError(
                f"A batch of {recipe.batch_size} cannot be shared by {processes} processes. Use fewer, "
                f"or raise {option('batch_size')}."
            )
        with seeded_torch(stream(recipe.seed, "weights"), torch.device("cpu")):
            network = build_network(
                plan.architecture, self.data.shape, self.conditioning.embedding, self.factory
            )
        if not any(weight.requires_grad for weight in network.parameters()):
            raise UserError("The network has no weights to train.")
        if self.parent is not None:
            inherit(network, self.conditioning, self.parent)
        flow = Flow(network, plan.parameterization, recipe.precision).to(self.device)
        rows = min(
            self.group.gather(self.micro_batch or rows_that_fit(Model.of(flow, self.card(plan)), processes))
        )
        passes = min(math.ceil(recipe.batch_size / processes / rows), recipe.batch_size // processes)
        loss = ImageLoss(self.objective, self.data, self.conditioning, recipe, self.device)
        return Trainer(flow, loss, recipe, self.device, self.group, passes)
