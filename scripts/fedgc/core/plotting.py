"""The look that all figures share, and saving them so that reruns give the same bytes.

Panels that set a client's federated training beside its training alone.

A page of small panels by round, with one legend below.
"""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, NullLocator

from fedgc.core.storage import replacing

# Okabe and Ito's colours survive colour blindness; the dashes survive grey print.
COLOURS = ("#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
GUIDE_LINE: dict[str, Any] = {"color": "0.75", "linewidth": 4, "zorder": 1}
FEDGC_LINE: dict[str, Any] = {"color": COLOURS[3], "linestyle": "--", "linewidth": 1.1}
CONSISTENT_LINE: dict[str, Any] = {"color": COLOURS[0], "linestyle": "-"}

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,
    "svg.hashsalt": "fedgc",
}
_UNDATED: dict[str, dict[str, Any]] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


class _ShownFigure(Figure):
    """A notebook shows a plain figure only once pyplot has drawn one."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


def png_of(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png")
    return content.getvalue()


def new_figure(width: float, height: float, layout: Any = "constrained") -> Figure:
    """A figure of this size in inches, in the project's style whatever the user's matplotlibrc."""
    mpl.rcdefaults()
    mpl.rcParams.update(_STYLE)
    return _ShownFigure(figsize=(width, height), layout=layout)


def use_quick_fonts() -> None:
    """Type 3 in the newest figure's PDF. TrueType, which journals want, doubles its time."""
    mpl.rcParams["pdf.fonttype"] = 3


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def label_log_axis(axis: Axis) -> None:
    """A few readable ticks, whether the axis spans a tenth of a decade or twenty decades.

    The labels are plain text, because typesetting formulas is most of the time that a grid takes.
    """
    low, high = sorted(axis.get_view_interval())
    decades = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    axis.set_minor_locator(NullLocator())
    if len(decades) >= 3:
        shown = decades[:: math.ceil(len(decades) / 6)]
        axis.set_ticks([10.0**power for power in shown], list(map(_power_of_ten, shown)))
        return
    powers = [10.0**power for power in range(decades.start - 1, decades.stop)]
    steps = (1, 2, 5) if high < 50 * low else (1, 3), (1, 2, 3, 5, 7)
    choices = [[step * power for power in powers for step in own] for own in steps]
    for choice in *choices, MaxNLocator(4).tick_values(low, high):
        if len(ticks := [tick for tick in choice if low <= tick <= high]) >= 3:
            break
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])


def _power_of_ten(power: int) -> str:
    return f"10{str(power).translate(_SUPERSCRIPTS)}"


def level_text(level: float) -> str:
    """A variance as the paper writes it, if it is a power of ten."""
    power = round(math.log10(level)) if level > 0 else 0
    return _power_of_ten(power) if power and math.isclose(level, 10.0**power) else f"{level:g}"


def literal(name: str, longest: int = 40) -> str:
    """A user's name as plain text: matplotlib reads what is between dollar signs as a formula."""
    shortened = name if len(name) <= longest else f"{name[: longest - 1]}…"
    return shortened.replace("$", r"\$")


def dataset_title(name: str, simulated: bool) -> str:
    return f"{literal(name)} (simulated)" if simulated else literal(name)


def save_figure(figure: Figure, paths: Iterable[Path], dpi: int) -> None:
    """Save in the format of each path's suffix."""
    for path in paths:
        with replacing(path) as partial:
            figure.savefig(partial, dpi=dpi, metadata=_UNDATED.get(path.suffix))
        # Laying out costs as much as drawing, and once is enough.
        figure.set_layout_engine("none")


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
