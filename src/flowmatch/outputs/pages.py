"""HTML pages that carry their own pictures. Every value is escaped."""

import base64
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from flowmatch.core.pictures import png

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: str, values: Mapping[str, object]) -> str:
    import jinja2  # Commands that write no page need not wait for it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flowmatch.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embed"] = embed
    return environment.get_template(template).render(values)


def embed(picture: "Tensor | Figure") -> str:
    """As a data URL."""
    from flowmatch.outputs.charts import svg  # A page without pictures need not wait for matplotlib.

    return (
        _data_url("png", png(picture)) if isinstance(picture, Tensor) else _data_url("svg+xml", svg(picture))
    )


def framed(page: Path, height: str = "40rem") -> str:
    """A report in a frame, where its styles stay its own and no script runs."""
    # Without a base of its own, a link to a section would lead to the page around the frame.
    content = escape(
        page.read_text(encoding="utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1)
    )
    style = f"width: 100%; height: {height}; border: 0; background: white"
    return f'<iframe title="Report" sandbox srcdoc="{content}" style="{style}"></iframe>'


def _data_url(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _pictured(files: list[Path]) -> str:
    """PNG and GIF files side by side, with small ones enlarged."""
    style = "min-width: 16rem; max-width: 100%; margin: .3rem; image-rendering: pixelated"
    return "".join(
        f'<img alt="{escape(file.stem)}" style="{style}" '
        f'src="{_data_url(file.suffix[1:], file.read_bytes())}">'
        for file in files
    )


class Displayed:
    """A record of written files, which a notebook shows as its report, or else as its pictures."""

    def _repr_html_(self) -> str | None:
        files = {name: path for name, path in vars(self).items() if isinstance(path, Path)}
        files.pop("grid" if "sheet" in files else "", None)  # A sheet shows the same images, with captions.
        if pictures := [path for path in files.values() if path.suffix in (".png", ".gif")]:
            return _pictured(pictures)
        return framed(files["report"]) if "report" in files else None
