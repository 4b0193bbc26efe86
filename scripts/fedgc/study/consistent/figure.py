"""Each block's error by round: the paper's FedGC, the consistent step, and guessing zero."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fedgc.core.plotting import (
    CONSISTENT_LINE,
    FEDGC_LINE,
    GUIDE_LINE,
    block_name,
    draw_zero_guess,
    label_log_axis,
    label_panel,
    mark_shifts,
    panel_page,
    shift_legend,
    use_quick_fonts,
)
from fedgc.study.consistent.benchmark import GIVEN
from fedgc.study.consistent.regions import CONFIDENCE
from fedgc.study.uncertainty.windows import POINTS_PER_DECADE, window_means

# Beyond six processes, a panel for each block is too small to read.
_MOST_PANELS, _LARGEST_SHOWN = 30, 12
_BAND = {"color": CONSISTENT_LINE["color"], "alpha": 0.2, "linewidth": 0}
_NOTE: dict[str, Any] = {"color": "0.4", "size": 7, "ha": "right", "va": "top"}
_AGAINST = {"truth": "the truth", "reference": "the reference"}


def convergence_figure(
    consistent: pd.DataFrame, fedgc: pd.DataFrame, title: str, shifts: Sequence[int] = ()
) -> Figure:
    """A row for each target, from `convergence_rows` and `fedgc_error_rows`.

    `title` names the record, and the figure adds what it shows.
    """
    blocks = consistent.groupby(["source", "target"], sort=False)
    norms, against = blocks["reference_norm"].first(), _AGAINST[consistent["against"].iloc[0]]
    columns = max(consistent["target"].nunique() - 1, 2)
    title += "\nThe error of each block of Â: the paper's FedGC and the consistent step"
    if len(norms) > _MOST_PANELS:
        title += f", for the {_LARGEST_SHOWN} largest of {len(norms)} blocks"
        norms, columns = norms.nlargest(_LARGEST_SHOWN), 4
    # An average would blur what a shift of the mean does.
    if not shifts:
        title += f"\nFedGC's is averaged over windows of rounds, {POINTS_PER_DECADE} to a decade"
        squares = window_means(fedgc.assign(error=fedgc["error"] ** 2), ["error"])
        fedgc = squares.assign(error=squares["error"] ** 0.5)
    trained = fedgc.groupby(["source", "target"])
    band = Patch(label=f"its predicted {CONFIDENCE:.0%} band", **_BAND)
    legend = [
        Line2D([], [], label="the paper's FedGC", **FEDGC_LINE),
        Line2D([], [], label="consistent step", **CONSISTENT_LINE),
        *([band] if consistent["band_low"].notna().any() else []),
        Line2D([], [], label="guessing zero", **GUIDE_LINE),
        *shift_legend(shifts),
    ]
    figure, panels = panel_page(range(len(norms)), columns, legend, title)
    for axes, pair in zip(panels, norms.index, strict=True):
        _draw(axes, blocks.get_group(pair), trained.get_group(pair))
        mark_shifts(axes, shifts)
        label_panel(axes, block_name(*pair), "")
    figure.supylabel(f"‖Â − A‖, against {against}", fontsize=10)
    use_quick_fonts()
    return figure


def _draw(axes: Axes, consistent: pd.DataFrame, fedgc: pd.DataFrame) -> None:
    axes.set_yscale("log", nonpositive="mask")
    fedgc = fedgc[fedgc["round"] >= consistent["round"].min()]
    axes.fill_between(consistent["round"], consistent["band_low"], consistent["band_high"], **_BAND)
    axes.plot(fedgc["round"], fedgc["error"], **FEDGC_LINE)
    axes.plot(consistent["round"], consistent["error"], **CONSISTENT_LINE)
    draw_zero_guess(axes, consistent["reference_norm"].iloc[0])
    label_log_axis(axes.yaxis)
    if (status := consistent["region"].iloc[-1]) != GIVEN:
        axes.text(0.97, 0.97, f"no band: {status}", transform=axes.transAxes, **_NOTE)
        low, high = axes.get_ylim()
        axes.set_ylim(top=high * (high / low) ** 0.1)
