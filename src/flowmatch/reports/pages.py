"""HTML pages that carry their own pictures. Every value is escaped."""

import base64
from collections.abc import Mapping
from typing import TYPE_CHECKING

import jinja2
from torch import Tensor

from flowmatch.core.pictures import png

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: str, values: Mapping[str, object]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flowmatch.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embed"] = embed
    return environment.get_template(template).render(values)


def embed(picture: "Tensor | Figure") -> str:
    """As a data URL."""
    from flowmatch.reports.charts import svg  # A page without pictures need not wait for matplotlib.

    kind, content = ("png", png(picture)) if isinstance(picture, Tensor) else ("svg+xml", svg(picture))
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
