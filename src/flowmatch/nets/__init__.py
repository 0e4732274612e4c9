"""Networks `(x, t, label) -> output`, and the stored settings that rebuild them.

A label is a class index, the number of classes for "no class", or None for no class in any row.
"""

from typing import Annotated

from pydantic import Field
from torch import nn

from flowmatch.core.errors import UserError, unknown
from flowmatch.core.specs import build, import_function, is_import_path
from flowmatch.nets.compact import Compact
from flowmatch.nets.custom import Custom, Factory
from flowmatch.nets.diffusion import Diffusion
from flowmatch.nets.families import COURSE_NETWORKS, FAMILIES, PRESETS, BuiltIn, preset

Architecture = Annotated[BuiltIn | Diffusion | Custom, Field(discriminator="kind")]

__all__ = ["Architecture", "BuiltIn", "Compact", "Custom", "Factory", "build_network", "factory_for"]


def build_network(
    architecture: Architecture, shape: tuple[int, ...], classes: int, factory: Factory | None = None
) -> nn.Module:
    if isinstance(architecture, Custom):
        return architecture.build(shape, classes, factory)
    if factory is not None:
        raise UserError(f"This model has a built-in network ({architecture.summary}). Leave out --network.")
    return architecture.build(shape, classes)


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
