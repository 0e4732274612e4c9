"""HTML pages that carry their own pictures. Every value is escaped."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jinja2
from torch import Tensor

from flowmatch.core.pictures import png
from flowmatch.reports.inline import data_url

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

    return data_url("png", png(picture)) if isinstance(picture, Tensor) else data_url("svg+xml", svg(picture))
