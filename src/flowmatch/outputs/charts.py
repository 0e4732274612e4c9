"""Charts, drawn without pyplot so that they need no display and touch no global state."""

import io
from collections.abc import Mapping, Sequence
from warnings import catch_warnings, filterwarnings

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser

Curve = tuple[Sequence[float], Sequence[float]]


def line_chart(curves: Mapping[str, Curve], x: str, y: str, *, log: bool = False) -> Figure:
    """One labelled line per curve, with its points marked when they are few."""
    figure = Figure(figsize=(5.2, 3.3))
    figure.subplots_adjust(left=0.15, right=0.98, bottom=0.15, top=0.97)
    axes = figure.subplots()
    for label, (xs, ys) in curves.items():
        axes.plot(xs, ys, label=label, marker="o" if len(xs) <= 20 else None, markersize=3.5, linewidth=1.4)
    axes.set(xlabel=x, ylabel=y)
    if log:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:.3g}")
        axes.yaxis.set_minor_formatter("{x:.3g}")
    tidy(axes)
    if curves:
        axes.legend(frameon=False)
    return figure


def equation(mathtext: str) -> Figure:
    """A figure that is just large enough for one line of mathematics."""
    font, text = FontProperties(size=15, math_fontfamily="cm"), f"${mathtext}$"
    width, height, depth, *_ = MathTextParser("path").parse(text, dpi=72, prop=font)
    figure = Figure(figsize=((width + 4) / 72, (height + 4) / 72))
    figure.text(2 / (width + 4), (depth + 2) / (height + 4), text, fontproperties=font)
    return figure


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(alpha=0.25)


def pdf(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    # A chart's text stays text, which a browser draws in any script. An equation needs its own fonts.
    with rc_context({"svg.fonttype": "none" if figure.axes else "path"}), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
