"""The user's own network."""

import inspect
from collections.abc import Callable
from typing import Literal

from torch import nn

from flowmatch.core.errors import UserError, option
from flowmatch.nets.architecture import Architecture
from flowmatch.nets.layers import Embedding

Factory = Callable[..., nn.Module]
"""Makes a network. It is given `shape` (a tuple) and `classes` (a count) if it has parameters so named."""


class Custom(Architecture):
    """Stands in a file for a network that only its owner can build. `name` is shown, never imported."""

    kind: Literal["custom"] = "custom"
    name: str

    @property
    def summary(self) -> str:
        return self.name

    def build(
        self, shape: tuple[int, ...], embedding: Embedding, factory: Factory | None = None
    ) -> nn.Module:
        if factory is None:
            raise UserError(
                f"This model has its own network, {self.name}, and loading never imports code. Open it with "
                f"fm.load(path, network=factory), or give {option('network', 'package.module:name')}."
            )
        signature = inspect.signature(factory)
        offered = {"shape": shape, "classes": embedding}
        arguments = {name: value for name, value in offered.items() if name in signature.parameters}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise UserError(f"Cannot call {self.name} with only `shape` and `classes`: {error}.") from None
        network = factory(**arguments)
        if not isinstance(network, nn.Module):
            raise UserError(f"{self.name} must return a torch.nn.Module, not {type(network).__name__}.")
        try:
            inspect.signature(network.forward).bind("x", "t", "label")
        except TypeError:
            raise UserError(f"The forward method of {self.name} must take (x, t, label).") from None
        return network
