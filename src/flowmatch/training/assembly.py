"""From a plan to a trainer with its first weights."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from flowmatch.core.errors import UserError
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.core.team import ALONE, Team
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising, Flow
from flowmatch.models import Model
from flowmatch.models.model import load_weights
from flowmatch.nets import Factory, build_network
from flowmatch.training.batches import ImageLoss
from flowmatch.training.memory import rows_that_fit
from flowmatch.training.recipe import Plan
from flowmatch.training.trainer import Trainer


@dataclass(frozen=True)
class Materials:
    """The live objects of a run, which its stored plan only names."""

    data: ImageSet
    objective: Denoising
    device: torch.device
    factory: Factory | None = None
    parent: Model | None = None
    """The model to fine-tune."""
    team: Team = ALONE
    micro_batch: int | None = None

    def trainer(self, plan: Plan) -> Trainer[Flow]:
        with seeded_torch(stream(plan.recipe.seed, "weights"), torch.device("cpu")):
            network = build_network(plan.architecture, self.data.shape, len(self.data.classes), self.factory)
        if not any(weight.requires_grad for weight in network.parameters()):
            raise UserError("The network has no weights to train.")
        if self.parent is not None:
            load_weights(
                network, _inherited_weights(self.parent, network, self.data.classes), "the --from model"
            )
        flow = Flow(network, plan.parameterization, plan.recipe.precision).to(self.device)
        loss = ImageLoss(self.objective, self.data, plan.recipe, self.device)
        return Trainer(
            flow, loss, plan.recipe, self.device, self.team, self._passes(flow, plan.recipe.batch_size)
        )

    def _passes(self, flow: Flow, batch_size: int) -> int:
        """How many each process needs for its share of a batch."""
        size, label = self.team.size, 0 if self.data.classes else None
        if batch_size < size:
            raise UserError(
                f"A batch of {batch_size} cannot be shared by {size} processes. "
                "Use fewer, or raise --batch-size."
            )
        rows = self.micro_batch or rows_that_fit(flow, self.data.shape, self.device, label, size)
        return min(math.ceil(batch_size / size / min(self.team.gather(rows))), batch_size // size)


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
