"""Written results as HTML that a notebook or another page can hold."""

import base64
from html import escape
from pathlib import Path


def framed(page: Path, height: str = "40rem") -> str:
    """A report in a frame, where its styles stay its own and no script runs."""
    # Without a base of its own, a link to a section would lead to the page around the frame.
    content = escape(
        page.read_text(encoding="utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1)
    )
    style = f"width: 100%; height: {height}; border: 0; background: white"
    return f'<iframe title="Report" sandbox srcdoc="{content}" style="{style}"></iframe>'


def data_url(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def pictured(*files: Path | None) -> str:
    """PNG and GIF files side by side, with small ones enlarged."""
    style = "min-width: 16rem; max-width: 100%; margin: .3rem; image-rendering: pixelated"
    return "".join(
        f'<img alt="{escape(file.stem)}" style="{style}" '
        f'src="{data_url(file.suffix[1:], file.read_bytes())}">'
        for file in files
        if file
    )
