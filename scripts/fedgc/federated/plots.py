"""Each block's error by round: the paper's FedGC, the consistent step, and guessing zero.

The singular values behind the order, and C before and after it is made block-diagonal.

Grids of FedGC's blocks by round, with a row for each target.

FedGC's blocks in a plant of many processes: a map of the last round, and a band by round.

The share of each block's variance that the sensors' noise causes, by round.

A sweep's figure in the form that suits the plant's size.

What a sweep's grids show for one record, in words.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fedgc.core.arrays import Matrix, block_slices
from fedgc.core.plotting import (
    CONSISTENT_LINE,
    FEDGC_LINE,
    GUIDE_LINE,
    block_name,
    draw_zero_guess,
    label_log_axis,
    label_panel,
    level_text,
    line_style,
    literal,
    mark_shifts,
    new_figure,
    panel_page,
    shift_legend,
    use_quick_fonts,
)
from fedgc.federated.covariance import (
    POINTS_PER_DECADE,
    SWEEP_NAMES,
    SWEEP_SYMBOLS,
    window_errors,
    window_means,
)
from fedgc.federated.estimates import CONFIDENCE, GIVEN
from fedgc.federated.state_space import Model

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


_SPECTRA = {
    "singular_values": "singular value of the Hankel projection",
    "correlations": "lag-1 canonical correlation",
}


def singular_value_table(fits: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    rows = [
        (fit["name"], kind, index, value, index <= fit["order"])
        for fit in fits
        for kind in _SPECTRA
        for index, value in enumerate(fit[kind], start=1)
    ]
    return pd.DataFrame(rows, columns=["fit", "kind", "index", "value", "kept"])


def singular_value_figure(fits: Sequence[Mapping[str, Any]], title: str) -> Figure:
    figure = new_figure(9, 3.8 + 0.2 * (len(fits) // 3))
    shown = max(20, 3 * max(fit["order"] for fit in fits))
    for axes, (kind, label) in zip(figure.subplots(1, 2), _SPECTRA.items(), strict=True):
        lines = []
        for number, fit in enumerate(fits):
            values, style = np.array(fit[kind][:shown]), line_style(number)
            index, kept = np.arange(1, len(values) + 1), slice(fit["order"])
            lines += axes.plot(index, values, marker="o", ms=4, mfc="white", lw=0.8, **style)
            axes.plot(index[kept], values[kept], "o", ms=4, color=style["color"])
        axes.set(yscale="log", xlabel="index", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        label_log_axis(axes.yaxis)
    labels = [f"{literal(fit['name'])}: order {fit['order']}" for fit in fits]
    figure.legend(lines, labels, loc="outside lower center", ncols=3)
    figure.suptitle(
        f"{title}: the order of the state-space model; filled points are kept as states"
    )
    use_quick_fonts()
    return figure


def observation_table(matrices: Mapping[str, Matrix], columns: Sequence[str]) -> pd.DataFrame:
    rows = [
        (step, columns[sensor], state + 1, value)
        for step, matrix in matrices.items()
        for (sensor, state), value in np.ndenumerate(matrix)
    ]
    return pd.DataFrame(rows, columns=["step", "sensor", "state", "value"])


def observation_figure(matrices: Mapping[str, Matrix], model: Model, title: str) -> Figure:
    figure = new_figure(10, max(4.5, 0.25 * len(model.processes)))
    panels = figure.subplots(1, len(matrices), sharey=True)
    for axes, (step, matrix) in zip(panels, matrices.items(), strict=True):
        # Columns of unit length make the three panels comparable.
        unit = matrix / np.maximum(np.linalg.norm(matrix, axis=0), np.finfo(float).tiny)
        extent = (0.5, matrix.shape[1] + 0.5, len(matrix), 0)
        image = axes.imshow(
            unit, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", extent=extent, interpolation="none"
        )
        for rows in model.sensors[1:]:
            axes.axhline(rows.start, color="black", lw=0.6)
        axes.set(title=step, xlabel="state")
        axes.spines[:].set_visible(True)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    middles = [(rows.start + rows.stop) / 2 for rows in block_slices(model.sensor_dims)]
    panels[0].set_yticks(middles, [literal(name, 20) for name in model.processes])
    panels[0].set_ylabel("sensors of")
    figure.colorbar(image, ax=panels, label="entry of C, each column scaled to length 1")
    figure.suptitle(title)
    use_quick_fonts()
    return figure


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


# Beyond this many processes the blocks are summed, and only the table has each of them.
_LARGEST_SHARE_GRID = 6


def share_figure(shares: pd.DataFrame, title: str, shifts: Sequence[int] = ()) -> Figure:
    """A row for each target, with each sweep's highest level and the noise's lowest."""
    low, high = shares["level"].min(), shares["level"].max()
    cases = list(dict.fromkeys([("data_noise", low), *((sweep, high) for sweep in SWEEP_NAMES)]))
    legend = [
        Line2D([], [], label=f"{SWEEP_NAMES[case[0]]} {level_label(*case)}", **line_style(number))
        for number, case in enumerate(cases)
    ] + shift_legend(shifts)
    blocks = _titled_blocks(shares)
    figure, panels = panel_page(range(len(blocks)), math.ceil(len(blocks) ** 0.5), legend, title)
    for axes, (name, block) in zip(panels, blocks, strict=True):
        parts = block.groupby(["sweep", "level", "round"])[["aleatoric", "epistemic"]].sum()
        share = parts["aleatoric"] / parts.sum(axis=1)
        for number, case in enumerate(cases):
            axes.plot(share.loc[case], **line_style(number))
        axes.set_ylim(-0.03, 1.03)
        axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
        mark_shifts(axes, shifts)
        label_panel(axes, name, "aleatoric share")
    use_quick_fonts()
    return figure


def _titled_blocks(shares: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    processes = shares["target"].unique()
    if len(processes) > _LARGEST_SHARE_GRID:
        is_own = shares["source"] == shares["target"]
        return [("all blocks of Â", shares[~is_own]), ("all clients' θ", shares[is_own])]
    blocks = shares.groupby(["source", "target"])
    return [
        (
            ("θ of " if source == target else "") + block_name(source, target),
            blocks.get_group((source, target)),
        )
        for target in processes
        for source in processes
    ]


QUANTITIES = ("covariance", "error")
# Beyond this many processes, a panel for each block is too small to read.
_LARGEST_GRID = 8


def sweep_figure(quantity: str, curves: pd.DataFrame, name: str, against: str) -> Figure:
    """From one sweep's `curves`, whose errors are `against` the truth or the reference."""
    processes = list(curves["target"].unique())
    is_grid = len(processes) <= _LARGEST_GRID
    if quantity == "covariance":
        figure = (covariance_figure if is_grid else covariance_map)(curves, processes, name)
    else:
        figure = (error_figure if is_grid else error_map)(curves, processes, name, against)
    use_quick_fonts()
    return figure


def covariance_sentence(curves: pd.DataFrame) -> str:
    """From one sweep's curves."""
    blocks = curves[curves["source"] != curves["target"]]
    traces = blocks.pivot(index=["level", "source", "target"], columns="round", values="trace_cov")
    levels = dict.fromkeys([blocks["level"].min(), blocks["level"].max()])
    ends = [
        (level, traces.loc[level].iloc[:, 0], traces.loc[level].iloc[:, -1]) for level in levels
    ]
    sweep = SWEEP_NAMES[curves["sweep"].iloc[0]]
    shrunk = [
        f"in {(last < first).sum()} of the {len(last)} blocks at a {sweep} of {level:g}"
        for level, first, last in ends
    ]
    medians = [f"{last.median():.1e}" for *_, last in ends]
    return (
        f"Over {traces.columns[-1]:,} rounds, the covariance shrinks {', and '.join(shrunk)}. The "
        f"median trace ends at {' and '.join(medians)}. That is the spread from one training to "
        "the next, and no confidence region for a link."
    )


def error_sentence(curves: pd.DataFrame, against: str) -> str:
    """From one sweep's curves, whose errors are `against` the truth or the reference."""
    errors = window_errors(curves[curves["level"] == curves["level"].min()])
    *earlier, end = np.unique(errors["round"])
    last = errors[errors["round"] == end]
    when = (
        f"Over rounds {max(earlier, default=0) + 1:,} to {end:,}, at the lowest "
        f"{SWEEP_NAMES[curves['sweep'].iloc[0]]}"
    )
    largest = last.loc[last["reference_norm"].idxmax()]
    if not largest["reference_norm"]:
        return (
            f"The {against} has no link. {when}, FedGC's largest error is {last.error.max():.2g}."
        )
    # Where a block is zero, nothing is nearer than guessing zero.
    links = last[last["reference_norm"] > 0]
    blocks = f"{len(links)} {'' if len(links) == len(last) else 'non-zero '}blocks"
    return (
        f"{when}, FedGC is nearer to the {against} than guessing zero in "
        f"{(links['error'] < links['reference_norm']).sum()} of the {blocks}. It misses "
        f"the largest, {largest['source']} → {largest['target']}, by "
        f"{largest['error'] / largest['reference_norm']:.0%} of its size."
    )
