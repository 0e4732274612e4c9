"""Tables for a page, for LaTeX and for spreadsheets. Whatever a cell holds stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\n": " "}
    | {"[": "{[}", "*": "{*}"}  # After a line break, LaTeX would read these as its options.
)


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int
    """How many of the first columns are names; the others are numbers."""

    def latex(self) -> str:
        """A table float. It needs the booktabs package."""
        header, *rows = (
            " & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in [self.header, *self.rows]
        )
        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{self.caption.translate(_LATEX)}}}"]
        body = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table}", ""])


def csv_text(rows: Sequence[Mapping[str, object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: object) -> object:
        return (
            f"'{value}"
            if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
            else value
        )

    file = io.StringIO()
    csv.writer(file).writerows(
        [*(row.keys() for row in rows[:1]), *(map(inert, row.values()) for row in rows)]
    )
    return file.getvalue()
