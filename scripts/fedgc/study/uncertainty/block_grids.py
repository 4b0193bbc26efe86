"""Grids of FedGC's blocks by round: a row for each target and a column for each source."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.core.figures.panels import block_name, label_panel, panel_page
from fedgc.core.figures.style import GUIDE_LINE, label_log_axis, level_text, line_style
from fedgc.study.sweep_names import SWEEP_NAMES, SWEEP_SYMBOLS


def covariance_figure(curves: pd.DataFrame, processes: Sequence[str], title: str) -> Figure:
    """The trace of each block's covariance in one sweep; the diagonal has each client's θ."""

    def draw(axes: Axes, block: pd.DataFrame) -> None:
        for number, (_, curve) in enumerate(block.groupby("level")):
            axes.plot(curve["round"], curve["trace_cov"], **line_style(number))

    labels = f"{title}: FedGC's covariance", "trace of the covariance"
    return _grid(curves, processes, draw, level_legend(curves), *labels)


def error_figure(curves: pd.DataFrame, processes: Sequence[str], title: str) -> Figure:
    """Each block's distance from the reference A in one sweep, beside that of guessing zero."""

    def draw(axes: Axes, block: pd.DataFrame) -> None:
        axes.axhline(block["reference_norm"].iloc[0], **GUIDE_LINE)
        for number, (_, curve) in enumerate(block.groupby("level")):
            style = line_style(number)
            axes.plot(curve["round"], curve["rms_error"], **style)
            axes.plot(curve["round"], curve["error"], color=style["color"], lw=0.5)
        # On a narrower axis, a gain of a few per cent would look like learning.
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, high / 10), 1.1 * high)

    legend = [
        *level_legend(curves),
        Line2D([], [], color="black", lw=1.4, label="root mean square error"),
        Line2D([], [], color="black", lw=0.5, label="error of the mean"),
        Line2D([], [], label="guessing zero", **GUIDE_LINE),
    ]
    labels = f"{title}: FedGC's error", "error against the reference A (Frobenius norm)"
    return _grid(curves[curves["source"] != curves["target"]], processes, draw, legend, *labels)


def level_label(sweep: str, level: float) -> str:
    return f"{SWEEP_SYMBOLS[sweep]} = {level_text(level)}"


def level_legend(curves: pd.DataFrame) -> list[Line2D]:
    sweep = curves["sweep"].iloc[0]
    return [
        Line2D([], [], label=level_label(sweep, level), **line_style(number))
        for number, level in enumerate(np.unique(curves["level"]))
    ]


def _grid(
    curves: pd.DataFrame,
    processes: Sequence[str],
    draw: Callable[[Axes, pd.DataFrame], None],
    legend: list[Line2D],
    title: str,
    quantity: str,
) -> Figure:
    size, blocks = len(processes), curves.groupby(["source", "target"], sort=False)
    places = [
        size * processes.index(target) + processes.index(source) for (source, target), _ in blocks
    ]
    heading = f"{title} by {SWEEP_NAMES[curves['sweep'].iloc[0]]}"
    figure, panels = panel_page(places, size, legend, heading)
    for axes, ((source, target), block) in zip(panels, blocks, strict=True):
        axes.set_yscale("log")
        draw(axes, block)
        if source == target:
            axes.set_facecolor("0.95")
        label_panel(axes, ("θ of " if source == target else "") + block_name(source, target), "")
        label_log_axis(axes.yaxis)
    figure.supylabel(quantity, fontsize=10)
    return figure
