"""Grids of FedGC's blocks by round: a row for each target and a column for each source."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.core.figures.style import label_log_axis, line_style, literal, new_figure

SWEEP_NAMES = {
    "data_noise": "data noise",
    "client_prior": "client prior",
    "server_prior": "server prior",
}
_PANEL_INCHES = (2.7, 2.0)


def covariance_figure(curves: pd.DataFrame, processes: Sequence[str], title: str) -> Figure:
    """The trace of each block's covariance in one sweep; the diagonal has each client's θ."""

    def draw(axes: Axes, block: pd.DataFrame) -> None:
        for number, (_, curve) in enumerate(block.groupby("level")):
            axes.plot(curve["round"], curve["trace_cov"], **line_style(number))

    figure = _grid(curves, processes, draw, level_legend(curves))
    figure.supylabel("trace of the covariance", fontsize=10)
    figure.suptitle(f"{title}: FedGC's covariance by {SWEEP_NAMES[curves['sweep'].iloc[0]]}")
    return figure


def error_figure(curves: pd.DataFrame, processes: Sequence[str], title: str) -> Figure:
    """Each block's distance from the reference A in one sweep, beside that of guessing zero."""

    def draw(axes: Axes, block: pd.DataFrame) -> None:
        axes.axhline(block["reference_norm"].iloc[0], color="0.75", lw=4, zorder=1)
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
        Line2D([], [], color="0.75", lw=4, label="guessing zero"),
    ]
    figure = _grid(curves[curves["source"] != curves["target"]], processes, draw, legend)
    figure.supylabel("error against the reference A (Frobenius norm)", fontsize=10)
    figure.suptitle(f"{title}: FedGC's error by {SWEEP_NAMES[curves['sweep'].iloc[0]]}")
    return figure


def level_legend(curves: pd.DataFrame) -> list[Line2D]:
    return [
        Line2D([], [], label=f"variance {level:g}", **line_style(number))
        for number, level in enumerate(np.unique(curves["level"]))
    ]


def _grid(
    curves: pd.DataFrame,
    processes: Sequence[str],
    draw: Callable[[Axes, pd.DataFrame], None],
    legend: list[Line2D],
) -> Figure:
    size = len(processes)
    # Fixed margins in inches: automatic layout would double the time that a large grid takes.
    width, height = max(size * _PANEL_INCHES[0] + 0.6, 7), size * _PANEL_INCHES[1] + 1.4
    figure = new_figure(width, height, layout=None)
    grid = figure.add_gridspec(
        size,
        size,
        left=1.15 / width,
        right=1 - 0.2 / width,
        top=1 - 0.75 / height,
        bottom=1.05 / height,
        wspace=0.38,
        hspace=0.5,
    )
    for (source, target), block in curves.groupby(["source", "target"], sort=False):
        row = processes.index(target)
        axes = figure.add_subplot(grid[row, processes.index(source)], xscale="log", yscale="log")
        draw(axes, block)
        if source == target:
            axes.set_facecolor("0.95")
        pair = f"{literal(source, 18)} → {literal(target, 18)}"
        # Given positions spare matplotlib from measuring every tick label.
        axes.set_title(f"θ of {literal(target, 28)}" if source == target else pair, y=1)
        axes.set_xlabel("round")
        axes.xaxis.set_label_coords(0.5, -0.19)
        axes.yaxis.set_label_coords(0, 0)
        label_log_axis(axes.xaxis)
        label_log_axis(axes.yaxis)
    figure.legend(handles=legend, loc="lower center", ncols=4)
    return figure
