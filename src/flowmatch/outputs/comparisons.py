"""Charts that set several settings side by side, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from flowmatch.outputs.charts import tidy

_LITERAL_TEXT: dict[Any, Any] = {"text.parse_math": False}  # Users' names may hold dollar signs.


class Series(NamedTuple):
    xs: Sequence[float]
    ys: Sequence[float]
    margins: Sequence[float]


@rc_context(_LITERAL_TEXT)
def gap_panels(panels: Mapping[str, Mapping[str, Series]], y: str, columns: int = 3) -> Figure:
    """Differences against time, around a line at zero. A label keeps its colour from panel to panel."""
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(max(3.3 * columns, 5) + 1.5, 2.9 * rows + 0.4), layout="constrained")
    labels = list(dict.fromkeys(label for lines in panels.values() for label in lines))
    handles = {}
    for index, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.axhline(0, color="black", linewidth=0.8)
        for label, (xs, ys, margins) in lines.items():
            colour = f"C{labels.index(label)}"
            bars = margins if any(margins) else None
            handles[label] = axes.errorbar(xs, ys, bars, color=colour, marker="o", markersize=3.5, capsize=2)[
                0
            ]
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="t", ylabel="" if index % columns else y)
        tidy(axes)
    figure.legend(list(handles.values()), list(handles), loc="outside right upper", frameon=False)
    return figure


@rc_context(_LITERAL_TEXT)
def bars(values: Mapping[str, tuple[float, float]], x: str) -> Figure:
    """One horizontal bar for each name's value and margin, on a log scale if they span decades."""
    figure = Figure(figsize=(7, 0.9 + 0.26 * len(values)), layout="constrained")
    axes = figure.subplots()
    means, margins = zip(*values.values(), strict=True)
    drawn = axes.barh(
        range(len(values)), means, xerr=margins if any(margins) else None, tick_label=list(values)
    )
    axes.bar_label(drawn, fmt="%.4g", padding=3, fontsize=8)
    if min(means) > 0 and max(means) > 30 * min(means):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    axes.set_xlabel(x)
    axes.margins(x=0.15, y=0.01)
    axes.invert_yaxis()
    tidy(axes)
    return figure
