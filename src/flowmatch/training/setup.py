"""From a plan to a trainer with its first weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from flowmatch.codecs.pixels import Pixels
from flowmatch.conditioning import Conditioning, for_training
from flowmatch.core.errors import UserError, option
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising, Flow
from flowmatch.models import Card, Model
from flowmatch.models.model import load_weights
from flowmatch.models.roles import OneStepDenoiser, Role
from flowmatch.nets import Factory, build_network
from flowmatch.runtime.group import ALONE, ProcessGroup
from flowmatch.training.batches import ImageLoss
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

    @cached_property
    def conditioning(self) -> Conditioning:
        return for_training(self.data, self.request)

    def card(self, plan: Plan) -> Card:
        """That of the model which `plan` trains."""
        name, _, time = plan.recipe.times.partition(":")
        return Card(
            shape=self.data.shape,
            codec=Pixels(clipped=self.data.in_range),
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
            load_weights(
                network,
                _inherited_weights(self.parent, network, self.data.classes),
                f"the {option('from_model')} model",
            )
        flow = Flow(network, plan.parameterization, recipe.precision).to(self.device)
        rows = min(
            self.group.gather(self.micro_batch or rows_that_fit(Model.of(flow, self.card(plan)), processes))
        )
        passes = min(math.ceil(recipe.batch_size / processes / rows), recipe.batch_size // processes)
        loss = ImageLoss(self.objective, self.data, self.conditioning, recipe, self.device)
        return Trainer(flow, loss, recipe, self.device, self.group, passes)


def _inherited_weights(parent: Model, network: nn.Module, classes: tuple[str, ...]) -> dict[str, Tensor]:
    """The parent's weights, with class embeddings matched by name. A new class starts as "no class"."""
    known = {name: index for index, name in enumerate(parent.classes)}
    rows = [*(known.get(name, len(known)) for name in classes), len(known)]
    weights = parent.flow.network.state_dict()
    before, now = _class_tables(parent.flow.network, len(known)), _class_tables(network, len(classes))
    weights = {name: value for name, value in weights.items() if name not in before}
    # Some networks have a table only if they have classes. A new one starts as no change.
    return weights | {name: before[name][rows] if name in before else 0 * now[name] for name in now}


def _class_tables(network: nn.Module, classes: int) -> dict[str, Tensor]:
    return {
        f"{name}.weight": module.weight.detach()
        for name, module in network.named_modules()
        if isinstance(module, nn.Embedding) and module.num_embeddings == classes + 1
    }
