"""Tables as LaTeX that pdflatex takes. They need the booktabs and longtable packages."""

import math
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

_SYMBOLS = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "Σ_A": r"$\Sigma_A$",
    "Σ_θ": r"$\Sigma_\theta$",
    "Σ_h": r"$\Sigma_h$",
    "Â₂₁": r"$\hat A_{21}$",
    "Σ": r"$\Sigma$",
    "Γ": r"$\Gamma$",
    "Λ": r"$\Lambda$",
    "Ψ": r"$\Psi$",
    "θ": r"$\theta$",
    "ρ": r"$\rho$",
    "²": "$^2$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}
# With more, the usual gaps between columns push a table off an upright page.
_ROOMY_COLUMNS = 8
_ANY_SYMBOL = re.compile("|".join(map(re.escape, sorted(_SYMBOLS, key=len, reverse=True))))


def latex_table(
    table: pd.DataFrame, caption: str, widths: Mapping[str, float] | None = None
) -> str:
    """A table in which text stays text. Columns in `widths` wrap, at that share of a line."""

    def alignment(column: str) -> str:
        if widths and column in widths:
            return rf"p{{{widths[column]}\linewidth}}"
        return "r" if table[column].dtype.kind in "if" else "l"

    def line(cells: Any) -> str:
        return " & ".join(map(_cell, cells)) + r" \\"

    lines = [
        rf"\begin{{longtable}}{{{''.join(map(alignment, table.columns))}}}",
        rf"\caption{{{_cell(caption)}}} \\",
        r"\toprule",
        line(column.replace("_", " ") for column in table.columns),
        r"\midrule",
        r"\endhead",
        *map(line, table.itertuples(index=False)),
        r"\bottomrule",
        r"\end{longtable}",
    ]
    if widths:
        tight = r"\setlength{\tabcolsep}{2pt}" if len(table.columns) > _ROOMY_COLUMNS else ""
        lines = [r"{\footnotesize" + tight, *lines, "}"]
    return "\n".join(lines) + "\n"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _ANY_SYMBOL.sub(lambda match: _SYMBOLS[match[0]], value)
    if math.isnan(value):
        return "--"
    if math.isinf(value):
        return r"$\infty$"
    mantissa, _, exponent = f"{value:.3g}".partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"
