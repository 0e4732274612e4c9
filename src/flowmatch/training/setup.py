"""From a plan to a trainer with its first weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from flowmatch.codecs import Codec, Latents, Pixels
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
from flowmatch.training.plan import Hyperparameters, Plan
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
    """How many the parent's network has, if the data has none."""
    latents: tuple[Latents, ImageSet] | None = None
    """For a latent flow, its codec and the latents of `data`."""

    @property
    def codec(self) -> Codec:
        return self.latents[0] if self.latents else Pixels(clipped=self.data.in_range)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.codec.state_shape(self.data.shape)

    def loss(self, recipe: Hyperparameters) -> ImageLoss:
        if self.latents is None:
            return ImageLoss(self.objective, self.data, self.conditioning, recipe, self.device)
        codec, data = self.latents  # Its mirrored views are among the data already.
        return ImageLoss(
            self.objective,
            data,
            self.conditioning,
            recipe.updated({"mirror": False}),
            self.device,
            codec.normalised,
        )

    @cached_property
    def conditioning(self) -> Conditioning:
        chosen = for_training(self.data, self.request)
        return chosen if chosen.is_conditional else Conditioning(unused_classes=self.unused_classes)

    def card(self, plan: Plan) -> Card:
        """That of the model which `plan` trains."""
        name, _, time = plan.recipe.times.partition(":")
        return Card(
            shape=self.data.shape,
            codec=self.codec,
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
                plan.architecture, self.state_shape, self.conditioning.embedding, self.factory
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
        return Trainer(flow, self.loss(recipe), recipe, self.device, self.group, passes)
