"""Draw FedGC's figures, and describe the main ones in words.

There are four kinds of figure:

- a sweep's covariance and error by round, as a grid of blocks or, for a large plant, as heat maps;
- the aleatoric share of each block's variance;
- FedGC's error beside that of the errors-in-variables estimator;
- identification's singular values, and C before and after it is made block-diagonal.

In every grid and map, rows are targets and columns are sources. An error can fall merely because a
random start is forgotten, so the error plots also show the error of guessing zero.

The argument `curves` is one sweep's rows of the clients' `curve_table`. `against` says what errors
are measured from, and is ``"truth"`` or ``"reference"``.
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

from fedgc.core.arrays import Matrix
from fedgc.core.plotting import (
    CONSISTENT_LINE,
    FEDGC_LINE,
    GUIDE_LINE,
    block_label,
    draw_zero_guess,
    escape_label,
    format_variance,
    label_log_axis,
    label_panel,
    line_style,
    mark_shifts,
    new_figure,
    new_panel_page,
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
from fedgc.federated.estimates import CONFIDENCE, REGION_GIVEN
from fedgc.federated.state_space import BlockModel

# The two figures of each sweep.
QUANTITIES = ("covariance", "error")

# With more processes than this, a sweep's panels would be too small, and it is drawn as maps.
_LARGEST_GRID = 8
# With more processes than this, the shares' blocks are summed, and only the table has each one.
_LARGEST_SHARE_GRID = 6
# With more blocks than this (six processes), the convergence figure shows only the largest ones.
_MAX_PANELS = 30
_LARGEST_SHOWN = 12
# The smallest ratio of an error axis's ends. On a shorter axis, a gain of a few per cent would
# look like learning.
_MIN_AXIS_RATIO = 5

_AVERAGED_NOTE = "Root mean square over trainings, averaged over the rounds between points"
_BAND = {"color": CONSISTENT_LINE["color"], "alpha": 0.2, "linewidth": 0}
_NOTE: dict[str, Any] = {"color": "0.4", "size": 7, "ha": "right", "va": "top"}
_SPECTRA = {
    "singular_values": "singular value of the Hankel projection",
    "correlations": "lag-1 canonical correlation",
}


# A sweep's covariance and error


def sweep_figure(quantity: str, curves: pd.DataFrame, name: str, against: str) -> Figure:
    """Draw one of the `QUANTITIES` for one sweep, in the form that suits the plant's size."""
    processes = list(curves["target"].unique())
    is_grid = len(processes) <= _LARGEST_GRID
    if quantity == "covariance" and is_grid:
        figure = _covariance_grid(curves, processes, name)
    elif quantity == "covariance":
        figure = _covariance_map(curves, processes, name)
    elif is_grid:
        figure = _error_grid(curves, processes, name, against)
    else:
        figure = _error_map(curves, processes, name, against)
    use_quick_fonts()
    return figure


def covariance_sentence(curves: pd.DataFrame) -> str:
    """Say in how many blocks the covariance shrinks, at the sweep's lowest and highest level."""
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
    """Say how FedGC's last error compares with guessing zero, at the sweep's lowest level."""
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


def level_legend(curves: pd.DataFrame, styles: Sequence[dict[str, Any]] = ()) -> list[Line2D]:
    """Make a legend entry for each level of the sweep, by default in the usual line styles."""
    sweep = curves["sweep"].iloc[0]
    return [
        Line2D([], [], label=_level_label(sweep, level), **(styles[n] if styles else line_style(n)))
        for n, level in enumerate(np.unique(curves["level"]))
    ]


def _covariance_grid(curves: pd.DataFrame, processes: Sequence[str], name: str) -> Figure:
    """Draw the trace of each block's covariance by round. The diagonal shows each client's θ."""
    title = _sweep_title(name, "covariance", curves)
    title += "\nShaded panels show each client's own parameters θ"
    size = len(processes)
    blocks = curves.groupby(["source", "target"])
    figure, panels = new_panel_page(range(size**2), size, level_legend(curves), title)
    pairs = [(source, target) for target in processes for source in processes]
    for axes, (source, target) in zip(panels, pairs, strict=True):
        axes.set_yscale("log")
        for number, (_, curve) in enumerate(blocks.get_group((source, target)).groupby("level")):
            axes.plot(curve["round"], curve["trace_cov"], **line_style(number))
        if source == target:
            axes.set_facecolor("0.95")
        label_panel(axes, _panel_title(source, target), "")
        label_log_axis(axes.yaxis)
    figure.supylabel("trace of the covariance", fontsize=10)
    return figure


def _error_grid(curves: pd.DataFrame, processes: Sequence[str], name: str, against: str) -> Figure:
    """Draw each block's distance from A by round, beside the error of guessing zero."""
    blocks = window_errors(curves).groupby(["source", "target"])
    levels = np.unique(curves["level"])
    styles = [_nested_style(number, len(levels)) for number in range(len(levels))]
    legend = [*level_legend(curves, styles), Line2D([], [], label="guessing zero", **GUIDE_LINE)]
    pairs = [(source, target) for target in processes for source in processes if source != target]
    title = f"{_sweep_title(name, 'error', curves)}\n{_AVERAGED_NOTE}"
    columns = max(len(processes) - 1, 2)
    figure, panels = new_panel_page(range(len(pairs)), columns, legend, title, legend_columns=5)
    for axes, pair in zip(panels, pairs, strict=True):
        block = blocks.get_group(pair)
        axes.set_yscale("log")
        for style, (_, curve) in zip(styles, block.groupby("level"), strict=True):
            axes.plot(curve["round"], curve["error"], **style)
        draw_zero_guess(axes, block["reference_norm"].iloc[0])
        low, high = axes.get_ylim()
        margin = np.sqrt(max(_MIN_AXIS_RATIO * low / high, 1.2))
        axes.set_ylim(low / margin, high * margin)
        label_panel(axes, block_label(*pair), "")
        label_log_axis(axes.yaxis)
    figure.supylabel(f"‖Â − A‖, against the {against}", fontsize=10)
    return figure


def _covariance_map(curves: pd.DataFrame, processes: Sequence[str], name: str) -> Figure:
    """Draw the traces of a large plant's blocks with `_draw_maps`."""
    blocks = curves.assign(value=curves["trace_cov"])
    figure, _ = _draw_maps(blocks, processes, "trace of the covariance")
    figure.suptitle(_sweep_title(name, "covariance", curves))
    return figure


def _error_map(curves: pd.DataFrame, processes: Sequence[str], name: str, against: str) -> Figure:
    """Draw a large plant's errors, relative to each block's norm unless some block is zero."""
    blocks = window_errors(curves)
    label = f"‖Â − A‖, against the {against}"
    norms = blocks["reference_norm"]
    if norms.all():
        blocks["error"] = blocks["error"] / norms
        label = f"‖Â − A‖ / ‖A‖, against the {against}"
    figure, by_round = _draw_maps(blocks.assign(value=blocks["error"]), processes, label)
    if norms.all():
        by_round.axhline(1, label="guessing zero", **GUIDE_LINE)
        by_round.legend(loc="upper right")
    figure.suptitle(f"{_sweep_title(name, 'error', curves)}\n{_AVERAGED_NOTE}")
    return figure


def _draw_maps(blocks: pd.DataFrame, processes: Sequence[str], label: str) -> tuple[Figure, Axes]:
    """Draw the column ``value`` as a heat map for each level, above its quantiles by round.

    The maps show the last round. Returns the figure and the axes of the quantiles.
    """
    blocks = blocks[blocks["source"] != blocks["target"]]
    last = blocks[blocks["round"] == blocks["round"].max()]
    rows = math.ceil(last["level"].nunique() / 2)
    side = max(4.0, 1.5 + 0.13 * len(processes))
    figure = new_figure(2 * side + 1, rows * side + 3)
    grid = figure.add_gridspec(rows + 1, 2, height_ratios=[side] * rows + [2.5])
    scale = LogNorm(last["value"].min(), last["value"].max())
    names = [escape_label(name, 16) for name in processes]
    maps = []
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


def _sweep_title(name: str, quantity: str, curves: pd.DataFrame) -> str:
    sweep = SWEEP_NAMES[curves["sweep"].iloc[0]]
    return f"{name}: FedGC's {quantity} for each block of A, by {sweep}"


def _level_label(sweep: str, level: float) -> str:
    return f"{SWEEP_SYMBOLS[sweep]} = {format_variance(level)}"


def _panel_title(source: str, target: str) -> str:
    """Name a block. The diagonal stands for the client's θ."""
    name = block_label(source, target)
    return f"θ of {name}" if source == target else name


def _nested_style(number: int, count: int) -> dict[str, Any]:
    """Give each level smaller markers than the one before, since low levels' curves coincide."""
    size = np.linspace(7.5, 2.5, count)[number] if count > 1 else 4
    marker = {"marker": "o", "markersize": size, "markerfacecolor": "none", "markeredgewidth": 0.8}
    return {**line_style(number), **marker, "linewidth": 1.1}


# The aleatoric share


def dataset_share_figure(
    shares: pd.DataFrame, name: str, shifts: Sequence[int], is_captioned: bool
) -> Figure:
    """Draw a data set's `share_figure`, titled and averaged over windows of rounds.

    A figure that gets a caption has no title, and is not averaged. Nor is one with `shifts`, since
    an average would blur what a shift of the mean does.
    """
    if is_captioned:
        return share_figure(shares, "", shifts)
    title = f"{name}: the share of FedGC's variance that comes from the data's noise"
    if not shifts:
        title += f"\nVariances are averaged over windows of rounds, {POINTS_PER_DECADE} to a decade"
        shares = window_means(shares, ["aleatoric", "epistemic"])
    return share_figure(shares, title, shifts)


def share_figure(shares: pd.DataFrame, title: str, shifts: Sequence[int] = ()) -> Figure:
    """Draw the share of each block's variance that comes from data noise, from a `share_table`.

    The curves are for the lowest data noise and for each sweep's highest level. `shifts` are the
    rounds at which the mean shifts.
    """
    low = shares["level"].min()
    high = shares["level"].max()
    cases = list(dict.fromkeys([("data_noise", low), *((sweep, high) for sweep in SWEEP_NAMES)]))
    legend = [
        Line2D([], [], label=f"{SWEEP_NAMES[case[0]]} {_level_label(*case)}", **line_style(number))
        for number, case in enumerate(cases)
    ] + shift_legend(shifts)
    blocks = _titled_blocks(shares)
    figure, panels = new_panel_page(
        range(len(blocks)), math.ceil(len(blocks) ** 0.5), legend, title
    )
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
    """Return each panel's title and rows. A large plant has one panel for Â and one for θ."""
    processes = shares["target"].unique()
    if len(processes) > _LARGEST_SHARE_GRID:
        is_own = shares["source"] == shares["target"]
        return [("all blocks of Â", shares[~is_own]), ("all clients' θ", shares[is_own])]
    blocks = shares.groupby(["source", "target"])
    pairs = [(source, target) for target in processes for source in processes]
    return [(_panel_title(*pair), blocks.get_group(pair)) for pair in pairs]


# FedGC beside the errors-in-variables estimator


def convergence_figure(
    consistent: pd.DataFrame, fedgc: pd.DataFrame, title: str, shifts: Sequence[int] = ()
) -> Figure:
    """Draw each block's error by round, for both estimators and for guessing zero.

    `consistent` is a `convergence_table`, and `fedgc` a `fedgc_error_table`. `title` names the
    record, and `shifts` are the rounds at which its mean shifts.
    """
    blocks = consistent.groupby(["source", "target"], sort=False)
    norms = blocks["reference_norm"].first()
    against = consistent["against"].iloc[0]
    columns = max(consistent["target"].nunique() - 1, 2)
    title += "\nThe error of each block of Â: the paper's FedGC and the consistent step"
    if len(norms) > _MAX_PANELS:
        title += f", for the {_LARGEST_SHOWN} largest of {len(norms)} blocks"
        norms = norms.nlargest(_LARGEST_SHOWN)
        columns = 4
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
    figure, panels = new_panel_page(range(len(norms)), columns, legend, title)
    for axes, pair in zip(panels, norms.index, strict=True):
        _draw_convergence_panel(axes, blocks.get_group(pair), trained.get_group(pair))
        mark_shifts(axes, shifts)
        label_panel(axes, block_label(*pair), "")
    figure.supylabel(f"‖Â − A‖, against the {against}", fontsize=10)
    use_quick_fonts()
    return figure


def convergence_figure_table(consistent: pd.DataFrame, fedgc: pd.DataFrame) -> pd.DataFrame:
    """Stack the numbers behind `convergence_figure`, with a column that names the method."""
    shown = consistent[[*fedgc.columns, "band_low", "band_high", "reference_norm"]]
    return pd.concat([shown.assign(method="consistent"), fedgc.assign(method="fedgc")])


def _draw_convergence_panel(axes: Axes, consistent: pd.DataFrame, fedgc: pd.DataFrame) -> None:
    """Draw one block's errors and band. If there is no band, a note gives the reason."""
    axes.set_yscale("log", nonpositive="mask")
    fedgc = fedgc[fedgc["round"] >= consistent["round"].min()]
    axes.fill_between(consistent["round"], consistent["band_low"], consistent["band_high"], **_BAND)
    axes.plot(fedgc["round"], fedgc["error"], **FEDGC_LINE)
    axes.plot(consistent["round"], consistent["error"], **CONSISTENT_LINE)
    draw_zero_guess(axes, consistent["reference_norm"].iloc[0])
    label_log_axis(axes.yaxis)
    status = consistent["region"].iloc[-1]
    if status != REGION_GIVEN:
        axes.text(0.97, 0.97, f"no band: {status}", transform=axes.transAxes, **_NOTE)
        low, high = axes.get_ylim()
        axes.set_ylim(top=high * (high / low) ** 0.1)


# Identification


def singular_value_figure(fits: Sequence[Mapping[str, Any]], title: str) -> Figure:
    """Draw the two spectra behind the order, from the ``fits`` of `Identification.summary`."""
    figure = new_figure(9, 3.8 + 0.2 * (len(fits) // 3))
    shown = max(20, 3 * max(fit["order"] for fit in fits))
    for axes, (kind, label) in zip(figure.subplots(1, 2), _SPECTRA.items(), strict=True):
        lines = []
        for number, fit in enumerate(fits):
            values = np.array(fit[kind][:shown])
            style = line_style(number)
            index = np.arange(1, len(values) + 1)
            kept = slice(fit["order"])
            lines += axes.plot(index, values, marker="o", ms=4, mfc="white", lw=0.8, **style)
            axes.plot(index[kept], values[kept], "o", ms=4, color=style["color"])
        axes.set(yscale="log", xlabel="index", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        label_log_axis(axes.yaxis)
    labels = [f"{escape_label(fit['name'])}: order {fit['order']}" for fit in fits]
    figure.legend(lines, labels, loc="outside lower center", ncols=3)
    figure.suptitle(
        f"{title}: the order of the state-space model; filled points are kept as states"
    )
    use_quick_fonts()
    return figure


def singular_value_table(fits: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Tabulate the numbers behind `singular_value_figure`."""
    rows = [
        (fit["name"], kind, index, value, index <= fit["order"])
        for fit in fits
        for kind in _SPECTRA
        for index, value in enumerate(fit[kind], start=1)
    ]
    return pd.DataFrame(rows, columns=["fit", "kind", "index", "value", "kept"])


def observation_steps(arrays: Mapping[str, Any]) -> dict[str, Matrix]:
    """Pick the three stages of C from the arrays of ``model.npz``, under their titles."""
    return {
        "as identified": arrays["C_identified"],
        "rotated towards the processes": arrays["C_rotated"],
        "block-diagonal": arrays["C"],
    }


def observation_figure(
    matrices: Mapping[str, Matrix], model: BlockModel, kept_share: float, name: str
) -> Figure:
    """Draw each of the `observation_steps` as a heat map of sensors by states."""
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
    middles = [(rows.start + rows.stop) / 2 for rows in model.sensors]
    panels[0].set_yticks(middles, [escape_label(process, 20) for process in model.processes])
    panels[0].set_ylabel("sensors of")
    figure.colorbar(image, ax=panels, label="entry of C, each column scaled to length 1")
    figure.suptitle(
        f"{name}: the observation matrix C, made block-diagonal\n"
        f"The blocks keep {kept_share:.1%} of their states' squared norm"
    )
    use_quick_fonts()
    return figure


def observation_table(matrices: Mapping[str, Matrix], columns: Sequence[str]) -> pd.DataFrame:
    """Tabulate every entry of the `observation_steps`. `columns` name the sensors."""
    rows = [
        (step, columns[sensor], state + 1, value)
        for step, matrix in matrices.items()
        for (sensor, state), value in np.ndenumerate(matrix)
    ]
    return pd.DataFrame(rows, columns=["step", "sensor", "state", "value"])
