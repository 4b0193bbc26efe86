"""A page of small panels by round, with one legend below."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.core.figures.style import GUIDE_LINE, label_log_axis, literal, new_figure

_PANEL_WIDTH, _PANEL_HEIGHT = 3.0, 2.3
_NARROWEST = 8.0
_SHIFT_LINE: dict[str, Any] = {"color": "0.55", "linewidth": 0.6, "linestyle": ":", "zorder": 0}


def panel_page(
    places: Sequence[int],
    columns: int,
    legend: Sequence[Artist],
    title: str = "",
    legend_columns: int = 4,
) -> tuple[Figure, list[Axes]]:
    """A panel at each of the `places`, which count along the rows.

    Margins are fixed in inches: automatic layout would double the time that a page takes.
    """
    rows = max(places) // columns + 1
    above = 0.55 + 0.2 * len(title.splitlines()) if title else 0.35
    below = 0.65 + 0.2 * math.ceil(len(legend) / legend_columns)
    width = max(columns * _PANEL_WIDTH + 0.3, _NARROWEST)
    height = rows * _PANEL_HEIGHT - 0.6 + above + below
    figure = new_figure(width, height, layout=None)
    margins = {"left": 1.05 / width, "right": 1 - 0.2 / width, "bottom": below / height}
    grid = figure.add_gridspec(
        rows, columns, top=1 - above / height, wspace=0.4, hspace=0.5, **margins
    )
    panels = [figure.add_subplot(grid[index], xscale="log") for index in places]
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=11, wrap=True)
    # matplotlib fills a legend by columns, and it is read by rows.
    by_rows = [key for column in range(legend_columns) for key in legend[column::legend_columns]]
    figure.legend(handles=by_rows, loc="lower center", ncols=legend_columns)
    return figure, panels


def label_panel(axes: Axes, title: str, quantity: str) -> None:
    """Call it after drawing. Given positions spare matplotlib from measuring every tick label."""
    axes.set_title(title, y=1)
    axes.set(xlabel="round", ylabel=quantity)
    axes.xaxis.set_label_coords(0.5, -0.19)
    axes.yaxis.set_label_coords(-0.23, 0.5)
    label_log_axis(axes.xaxis)


def draw_zero_guess(axes: Axes, norm: float) -> None:
    """The error of guessing zero, which a log axis cannot show where there is no link."""
    if norm:
        axes.axhline(norm, **GUIDE_LINE)
    else:
        low, high = axes.get_ylim()
        axes.set_ylim(bottom=low * (low / high) ** 0.08)
        note = "no link: guessing zero is exact"
        axes.text(0.03, 0.03, note, transform=axes.transAxes, color="0.4", size=7)


def mark_shifts(axes: Axes, shifts: Sequence[int]) -> None:
    """A line at each round in which the data's mean shifts."""
    axes.vlines(shifts, 0, 1, transform=axes.get_xaxis_transform(), **_SHIFT_LINE)


def shift_legend(shifts: Sequence[int]) -> list[Line2D]:
    return [Line2D([], [], label="the mean shifts", **_SHIFT_LINE)] if shifts else []


def block_name(source: str, target: str) -> str:
    """A link, or the client alone where the quantity is its own."""
    if source == target:
        return literal(target, 28)
    return f"{literal(source, 16)} → {literal(target, 16)}"
