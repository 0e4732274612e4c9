"""Networks `(x, t, label) -> output`, and the stored settings that rebuild them.

`label` is what the model's conditioning makes of each row's condition, or None if it has none. For classes
it is their index (B,), and their number stands for "no class".
"""

from typing import Annotated

from pydantic import Field
from torch import nn

from flowmatch.core.errors import UserError, option, unknown
from flowmatch.core.specs import build, import_function, is_import_path
from flowmatch.nets.architecture import Architecture
from flowmatch.nets.custom import Custom, Factory
from flowmatch.nets.diffusion import Diffusion
from flowmatch.nets.families import COURSE_NETWORKS, FAMILIES, PRESETS, BuiltIn, preset
from flowmatch.nets.layers import Embedding

AnyArchitecture = Annotated[BuiltIn | Diffusion | Custom, Field(discriminator="kind")]

__all__ = ["AnyArchitecture", "Architecture", "BuiltIn", "Custom", "Factory", "build_network", "factory_for"]


def build_network(
    architecture: Architecture, shape: tuple[int, ...], embedding: Embedding, factory: Factory | None = None
) -> nn.Module:
    if isinstance(architecture, Custom):
        return architecture.build(shape, embedding, factory)
    if factory is not None:
        raise UserError(
            f"This model has a built-in network ({architecture.summary}). Leave out {option('network')}."
        )
    return architecture.build(shape, embedding)


def factory_for(network: str | Factory | None) -> Factory | None:
    """The user's own factory, if `network` is one or names one; None for a built-in network."""
    if isinstance(network, nn.Module):
        raise UserError("`network` must be a function or class that makes a network, not a network itself.")
    if not isinstance(network, str):
        return network
    if is_import_path(network, FAMILIES):
        return import_function("network", network)
    if preset(network) is None:
        if network.partition(":")[0] not in FAMILIES or network.startswith("unet:"):
            raise unknown("network", network, [*FAMILIES, *PRESETS, *COURSE_NETWORKS, "package.module:name"])
        build("network", network, FAMILIES)
    return None
