"""FedGC's blocks in a plant of many processes: a map of the last round, and a band by round."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from fedgc.core.plotting import GUIDE_LINE, label_log_axis, line_style, literal, new_figure
from fedgc.study.uncertainty.block_grids import AVERAGED, level_legend, sweep_title
from fedgc.study.uncertainty.windows import window_errors


def covariance_map(curves: pd.DataFrame, processes: Sequence[str], name: str) -> Figure:
    blocks = curves.assign(value=curves["trace_cov"])
    figure, _ = _maps(blocks, processes, "trace of the covariance")
    figure.suptitle(sweep_title(name, "covariance", curves))
    return figure


def error_map(curves: pd.DataFrame, processes: Sequence[str], name: str, against: str) -> Figure:
    """Relative to each block's size, unless a block is zero and has none."""
    blocks, label = window_errors(curves), f"‖Â − A‖, against the {against}"
    norms = blocks["reference_norm"]
    if norms.all():
        blocks["error"], label = blocks["error"] / norms, f"‖Â − A‖ / ‖A‖, against the {against}"
    figure, by_round = _maps(blocks.assign(value=blocks["error"]), processes, label)
    if norms.all():
        by_round.axhline(1, label="guessing zero", **GUIDE_LINE)
        by_round.legend(loc="upper right")
    figure.suptitle(f"{sweep_title(name, 'error', curves)}\n{AVERAGED}")
    return figure


def _maps(blocks: pd.DataFrame, processes: Sequence[str], label: str) -> tuple[Figure, Axes]:
    blocks = blocks[blocks["source"] != blocks["target"]]
    last = blocks[blocks["round"] == blocks["round"].max()]
    rows, side = math.ceil(last["level"].nunique() / 2), max(4.0, 1.5 + 0.13 * len(processes))
    figure = new_figure(2 * side + 1, rows * side + 3)
    grid = figure.add_gridspec(rows + 1, 2, height_ratios=[side] * rows + [2.5])
    scale = LogNorm(last["value"].min(), last["value"].max())
    names, maps = [literal(name, 16) for name in processes], []
    for number, (level, part) in enumerate(last.groupby("level")):
        axes = figure.add_subplot(grid[number // 2, number % 2])
        matrix = part.pivot(index="target", columns="source", values="value")
        image = axes.imshow(matrix.reindex(index=processes, columns=processes), norm=scale)
        axes.set(title=f"variance {level:g}, at the end", xlabel="source", ylabel="target")
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
        axes.set_yticks(range(len(names)), names, fontsize=7)
        maps.append(axes)
    figure.colorbar(image, ax=maps, label=label, shrink=0.6)

    by_round = figure.add_subplot(grid[rows, :], xscale="log", yscale="log")
    for number, (_, part) in enumerate(blocks.groupby("level")):
        band = part.groupby("round")["value"].quantile([0.1, 0.5, 0.9]).unstack()
        style = line_style(number)
        by_round.plot(band.index, band[0.5], **style)
        by_round.fill_between(band.index, band[0.1], band[0.9], color=style["color"], alpha=0.15)
    by_round.set(title="median of the blocks, and 10% to 90% of them", xlabel="round", ylabel=label)
    label_log_axis(by_round.xaxis)
    label_log_axis(by_round.yaxis)
    figure.legend(handles=level_legend(blocks), loc="outside lower center", ncols=4)
    return figure, by_round
