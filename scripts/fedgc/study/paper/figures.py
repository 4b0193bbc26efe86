"""The paper's figures: lines from the recursion, and dots from an ensemble of real trainings."""

from itertools import permutations
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.core.plotting import (
    GUIDE_LINE,
    block_name,
    draw_zero_guess,
    label_log_axis,
    label_panel,
    line_style,
    mark_shifts,
    panel_page,
    shift_legend,
)
from fedgc.study.uncertainty.block_grids import level_legend

Panel = tuple[str, str, str]
Style = dict[str, Any]

# In the paper's symbols, for the block that takes client n to client m.
_LABELS = {
    "Sigma_A": r"Tr $\Sigma_{A_{%(mn)s}}$",
    "Sigma_theta": r"Tr $\Sigma_{\theta_{%(m)s}}$",
    "Sigma_h": r"Tr $\Sigma_{h_{%(m)s}}$",
    "Var_g": r"Tr Var($g_{%(m)s}$)",
    "Gamma": r"$\|\Gamma_{%(mn)s}\|_F$",
    "Lambda": r"$\|\Lambda_{%(m)s}\|_F$",
    "Psi": r"$\|\Psi_{%(mn)s}\|_F$",
    "Omega": r"$\|\Omega_{%(m)s}\|_F$",
    "rms_error": r"$\|\hat A_{%(mn)s} - A_{%(mn)s}\|_F$",
}
_WITH_ERROR = ("rms_error", "error", "reference_norm")
_DOT: Style = {"linestyle": "", "marker": "o", "markersize": 3}
_BOUND: Style = {"linestyle": "", "marker": "v", "markersize": 3.5, "fillstyle": "none", "mew": 0.5}
_LIMIT: Style = {"linestyle": "", "marker": "<", "markersize": 5}
_BLACK: Style = {"color": "black"}
_THIN: Style = {"linewidth": 0.5}


def figure_table(curves: pd.DataFrame, content: str, sweep: str) -> pd.DataFrame:
    """The rows of `paper.curves` that a figure shows, after the letter of their panel."""
    panels = _panels(content, list(curves["target"].unique()))
    blocks = curves[curves["sweep"] == sweep].groupby(["quantity", "source", "target"])
    table = pd.concat(
        blocks.get_group((shown, source, target)).assign(panel=_letter(index))
        for index, (quantity, source, target) in enumerate(panels)
        for shown in (_WITH_ERROR if quantity == "rms_error" else [quantity])
    )
    return table[["panel", *curves.columns]]


def paper_figure(table: pd.DataFrame, processes: list[str]) -> Figure:
    """Draw a `figure_table`. The symbols number the clients as `processes` orders them."""
    count = table["panel"].nunique()
    # A large grid has a row for each target.
    columns = table["target"].nunique() - 1 if count > 10 else 2 if count in (2, 4) else 3
    figure, axes_list = panel_page(range(count), columns, _legend(table))
    for axes, (letter, rows) in zip(axes_list, table.groupby("panel", sort=False), strict=True):
        quantity, source, target = rows[["quantity", "source", "target"]].iloc[0]
        axes.set_yscale("log", nonpositive="mask")
        _draw_levels(axes, rows[rows["quantity"] == quantity])
        if quantity == "rms_error":
            _draw_error_guides(axes, rows)
        mark_shifts(axes, _shifts(rows))
        m, n = (processes.index(name) + 1 for name in (target, source))
        symbol = _LABELS[quantity] % {
            "m": m,
            "mn": f"{m}{n}" if len(processes) < 10 else f"{m},{n}",
        }
        label_panel(axes, f"({letter}) {block_name(source, target)}", symbol)
        label_log_axis(axes.yaxis)
    return figure


def _panels(content: str, processes: list[str]) -> list[Panel]:
    """The (quantity, source, target) of each panel, in the paper's order."""
    links = [(source, target) for target, source in permutations(processes, 2)]
    server = [("Sigma_A", *link) for link in links]
    client = [("Sigma_theta", name, name) for name in processes]
    error = [("rms_error", *link) for link in links]
    link, own = (processes[0], processes[1]), (processes[1], processes[1])
    return {
        "parameters": [*server, *client, *error],
        "cross": [("Gamma", *link), ("Lambda", *own), ("Psi", *link), ("Omega", *own)],
        "messages": [("Var_g", *own), ("Sigma_h", *own)],
        "server": server,
        "client": client,
        "error": error,
    }[content]


def _letter(index: int) -> str:
    turn, place = divmod(index, 26)
    return chr(ord("a") + place) * (turn + 1)


def _shifts(rows: pd.DataFrame) -> list[int]:
    return list(rows.loc[rows["mean_shifts"], "round"].unique()) if "mean_shifts" in rows else []


def _is_resolved(rows: pd.DataFrame) -> pd.Series:
    """Sampling noise alone gives a cross-covariance a norm of about its Monte Carlo error."""
    return rows["ensemble"] > 2 * rows["ensemble_error"]


def _draw_levels(axes: Axes, rows: pd.DataFrame) -> None:
    for number, (_, curve) in enumerate(rows.groupby("level")):
        style = line_style(number)
        axes.plot(curve["round"], curve["value"], **style)
        measured = curve.dropna(subset="ensemble")
        resolved = _is_resolved(measured)
        for points, marker in ((measured[resolved], _DOT), (measured[~resolved], _BOUND)):
            axes.plot(points["round"], points["ensemble"], color=style["color"], **marker)
        if "radius" in curve:
            end = curve.iloc[-1]
            axes.plot(1.4 * end["round"], end["steady"], color=style["color"], **_LIMIT)


def _draw_error_guides(axes: Axes, rows: pd.DataFrame) -> None:
    for number, (_, curve) in enumerate(rows[rows["quantity"] == "error"].groupby("level")):
        axes.plot(curve["round"], curve["value"], color=line_style(number)["color"], **_THIN)
    draw_zero_guess(axes, rows.loc[rows["quantity"] == "reference_norm", "value"].iloc[0])


def _legend(table: pd.DataFrame) -> list[Line2D]:
    drawn = table[table["quantity"].isin(_LABELS)].dropna(subset="ensemble")
    has_errors = (table["quantity"] == "error").any()
    keys: list[tuple[str, Style, bool]] = [
        ("ensemble", _DOT, True),
        ("ensemble, within its own noise", _BOUND, not _is_resolved(drawn).all()),
        ("steady state", _LIMIT, "radius" in table and table["steady"].notna().any()),
        ("root mean square error", {}, has_errors),
        ("error of the mean", _THIN, has_errors),
        ("guessing zero", GUIDE_LINE, has_errors),
    ]
    return [
        *level_legend(table),
        *(Line2D([], [], label=k, **(_BLACK | style)) for k, style, shown in keys if shown),
        *shift_legend(_shifts(table)),
    ]
