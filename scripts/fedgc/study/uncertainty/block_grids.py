"""Grids of FedGC's blocks by round, with a row for each target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.core.plotting import (
    GUIDE_LINE,
    block_name,
    draw_zero_guess,
    label_log_axis,
    label_panel,
    level_text,
    line_style,
    panel_page,
)
from fedgc.study.sweep_names import SWEEP_NAMES, SWEEP_SYMBOLS
from fedgc.study.uncertainty.windows import window_errors

AVERAGED = "Root mean square over trainings, averaged over the rounds between points"
# The least ratio of an error axis's ends. On less, a gain of a few per cent looks like learning.
_LEAST_SPAN = 5


def covariance_figure(curves: pd.DataFrame, processes: Sequence[str], name: str) -> Figure:
    """The trace of each block's covariance in one sweep; the diagonal has each client's θ."""
    title = sweep_title(name, "covariance", curves)
    title += "\nShaded panels show each client's own parameters θ"
    size, blocks = len(processes), curves.groupby(["source", "target"])
    figure, panels = panel_page(range(size**2), size, level_legend(curves), title)
    pairs = [(source, target) for target in processes for source in processes]
    for axes, (source, target) in zip(panels, pairs, strict=True):
        axes.set_yscale("log")
        for number, (_, curve) in enumerate(blocks.get_group((source, target)).groupby("level")):
            axes.plot(curve["round"], curve["trace_cov"], **line_style(number))
        if source == target:
            axes.set_facecolor("0.95")
        label_panel(axes, ("θ of " if source == target else "") + block_name(source, target), "")
        label_log_axis(axes.yaxis)
    figure.supylabel("trace of the covariance", fontsize=10)
    return figure


def error_figure(curves: pd.DataFrame, processes: Sequence[str], name: str, against: str) -> Figure:
    """Each block's distance from A in one sweep, beside that of guessing zero."""
    blocks, levels = window_errors(curves).groupby(["source", "target"]), np.unique(curves["level"])
    styles = [_nested_style(number, len(levels)) for number in range(len(levels))]
    legend = [*level_legend(curves, styles), Line2D([], [], label="guessing zero", **GUIDE_LINE)]
    pairs = [(source, target) for target in processes for source in processes if source != target]
    title, columns = f"{sweep_title(name, 'error', curves)}\n{AVERAGED}", max(len(processes) - 1, 2)
    figure, panels = panel_page(range(len(pairs)), columns, legend, title, legend_columns=5)
    for axes, pair in zip(panels, pairs, strict=True):
        block = blocks.get_group(pair)
        axes.set_yscale("log")
        for style, (_, curve) in zip(styles, block.groupby("level"), strict=True):
            axes.plot(curve["round"], curve["error"], **style)
        draw_zero_guess(axes, block["reference_norm"].iloc[0])
        low, high = axes.get_ylim()
        room = np.sqrt(max(_LEAST_SPAN * low / high, 1.2))
        axes.set_ylim(low / room, high * room)
        label_panel(axes, block_name(*pair), "")
        label_log_axis(axes.yaxis)
    figure.supylabel(f"‖Â − A‖, against the {against}", fontsize=10)
    return figure


def sweep_title(name: str, quantity: str, curves: pd.DataFrame) -> str:
    sweep = SWEEP_NAMES[curves["sweep"].iloc[0]]
    return f"{name}: FedGC's {quantity} for each block of A, by {sweep}"


def level_label(sweep: str, level: float) -> str:
    return f"{SWEEP_SYMBOLS[sweep]} = {level_text(level)}"


def level_legend(curves: pd.DataFrame, styles: Sequence[dict[str, Any]] = ()) -> list[Line2D]:
    sweep = curves["sweep"].iloc[0]
    return [
        Line2D([], [], label=level_label(sweep, level), **(styles[n] if styles else line_style(n)))
        for n, level in enumerate(np.unique(curves["level"]))
    ]


def _nested_style(number: int, count: int) -> dict[str, Any]:
    """Low levels often give the same curve, so each one's markers fit inside the one's before."""
    size = np.linspace(7.5, 2.5, count)[number] if count > 1 else 4
    marker = {"marker": "o", "markersize": size, "markerfacecolor": "none", "markeredgewidth": 0.8}
    return {**line_style(number), **marker, "linewidth": 1.1}
