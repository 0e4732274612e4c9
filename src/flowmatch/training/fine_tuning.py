"""Starting a network from a parent's weights, so that at first it computes what the parent does."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from flowmatch.conditioning import Conditioning
from flowmatch.core.errors import UserError, option
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.data import ImageSet
from flowmatch.data.sizes import Size
from flowmatch.flow import Flow
from flowmatch.models import Model
from flowmatch.models.model import load_weights
from flowmatch.training.request import Request

_NAMED = 5


def inherit(network: nn.Module, conditioning: Conditioning, parent: Model) -> None:
    """Load the parent's weights, with classes matched by name. A new class starts as "no class"."""
    weights, source = parent.flow.network.state_dict(), f"the {option('from_model')} model"
    if not conditioning.classes or conditioning.classes == parent.classes:
        return load_weights(network, weights, source)
    known, null = {name: row for row, name in enumerate(parent.classes)}, table_size(parent)
    rows = torch.tensor([*(known.get(name, null) for name in conditioning.classes), null])
    probed = torch.tensor([len(rows) - 1, 0, len(rows) - 2])
    expected = _output(parent.flow.network, parent, rows[probed] if null else None)
    tables = _class_tables(network, parent, probed)
    # A parent without classes may have added its table's one row, or nothing at all.
    for scale in (1, 0):
        matched = {
            name: scale * weights[name][rows] if name in weights else torch.zeros_like(table)
            for name, table in tables.items()
        }
        load_weights(network, weights | matched, source)
        if torch.allclose(_output(network, parent, probed), expected, rtol=1e-3, atol=1e-4):
            return None
    raise UserError(
        f"The network of {source} does not look up its classes in an nn.Embedding, so they cannot change. "
        f"Give data with the same classes, or add {option('classes', False)}."
    )


def grown(parent: Model, size: Size) -> Model:
    """The parent at another size, if its network can follow; or else as it is."""
    if len(parent.shape) != 3 or size == parent.shape[1:]:
        return parent
    card, old = parent.card.updated({"shape": (parent.shape[0], *size)}), parent.state_shape
    new = card.codec.state_shape(card.shape)
    weights = card.architecture.resized(parent.flow.network.state_dict(), old, new) if all(new) else None
    if weights is None:
        return parent
    with seeded_torch(stream(0, "grown"), torch.device("cpu")):
        network = card.architecture.build(new, card.conditioning.embedding)
    network.load_state_dict(weights)
    return Model.of(Flow(network, card.parameterization), card)


def table_size(model: Model) -> int:
    """How many classes its network has, whether or not it still uses them."""
    return len(model.classes) or model.conditioning.unused_classes


def changes_from(parent: Model, images: ImageSet, request: Request) -> Iterator[str]:
    """Sentences on what the new model loses, of its parent or of the data."""
    if dropped := sorted(set(parent.classes) - set(images.classes)):
        more = f" and {len(dropped) - _NAMED:,} more" if len(dropped) > _NAMED else ""
        yield f"The new model drops the classes that this data lacks: {', '.join(dropped[:_NAMED])}{more}."
    if parent.shape[0] == 1 < (images.own_channels or 1) and not request.grey:
        yield (
            "The images are turned grey, since the model that they fine-tune is grey. "
            f"For colour, leave out {option('from_model')}."
        )


def _class_tables(network: nn.Module, parent: Model, label: Tensor) -> dict[str, Tensor]:
    """The weights of those embeddings in which the network looks up its labels."""
    names = {module: f"{name}.weight" for name, module in network.named_modules()}
    tables: dict[str, Tensor] = {}

    def note(module: nn.Module, inputs: Sequence[Tensor]) -> None:
        if isinstance(module, nn.Embedding) and inputs[0].flatten().tolist() == label.tolist():
            tables[names[module]] = module.weight.detach()

    hooks = [module.register_forward_pre_hook(note) for module in names]
    _output(network, parent, label)
    for hook in hooks:
        hook.remove()
    return tables


@torch.no_grad()
def _output(network: nn.Module, parent: Model, label: Tensor | None) -> Tensor:
    with seeded_torch(stream(0, "inherit"), torch.device("cpu")):
        return network.eval()(parent.noise(0, range(3)), torch.tensor([0.3, 0.5, 0.7]), label)
