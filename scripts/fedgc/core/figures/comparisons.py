"""Panels that set a client's federated training beside its training alone."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fedgc.core.figures.style import line_style

TRAININGS = ("federated", "alone")


def curves_of(
    table: pd.DataFrame, sweep: str
) -> Iterator[tuple[str, dict[str, Any], pd.DataFrame]]:
    """One client's sweep when federated and when alone, each with its line style."""
    for number, training in enumerate(TRAININGS):
        chosen = (table["sweep"] == sweep) & (table["training"] == training)
        yield training, line_style(3 * number) | {"linestyle": ("-", "--")[number]}, table[chosen]


def log_x_axis(axes: Axes) -> None:
    """Plain numbers, and no minor ticks, whose labels collide on a short axis."""
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())


def shared_legend(figure: Figure, title: str | None = None) -> None:
    """The first panel's legend, under the whole figure."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), title=title)
