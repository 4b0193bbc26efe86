"""A data set's generalisation errors and their terms: a column for each process."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from fedgc.core.plotting import curves_of, literal, log_x_axis, new_figure, shared_legend

_METHODS = {
    "independent records": "mean over independent records",
    "blocks of one record": "estimated from blocks of one record",
}


def errors_figure(table: pd.DataFrame, title: str) -> Figure:
    """The error against samples and against rounds, and the two risks whose difference it is."""
    figure, columns = _columns(table)
    for (by_samples, by_rounds, risks), process in columns:
        for axes, sweep in ((by_samples, "samples"), (by_rounds, "rounds")):
            for training, style, curve in curves_of(process, sweep):
                x, band = curve[sweep], (curve["error_low"], curve["error_high"])
                axes.plot(x, curve["error"], label=training, marker=".", **style)
                axes.fill_between(x, *band, color=style["color"], alpha=0.15, lw=0)
            axes.axhline(0, color="0.6", lw=0.6, zorder=0)
            axes.set_ylabel("generalisation error")
        for _, style, curve in curves_of(process, "rounds"):
            risks.plot(curve["rounds"], curve["test_risk"], **style)
            risks.plot(curve["rounds"], curve["train_risk"], **style, lw=0.6)
        rounds = f"rounds, on {curve['samples'].iloc[0]} samples"
        by_samples.set_xlabel("samples, one round each")
        by_samples.xaxis.set_major_locator(LogLocator(base=2, numticks=7))
        by_rounds.set_xlabel(rounds)
        risks.set(xlabel=rounds, ylabel="risk: test (thick), train (thin)")
    method = _METHODS[table["method"].iloc[0]]
    figure.suptitle(
        f"{title}: each FedGC client's generalisation error\nθ's test less train risk, {method}"
    )
    shared_legend(figure, title="bands are 95% intervals")
    return figure


def terms_figure(table: pd.DataFrame, title: str) -> Figure:
    """The two relative entropies of the second closed form, and what they give at each λ."""
    figure, columns = _columns(table)
    for (own, gap, product), process in columns:
        for training, style, curve in curves_of(process, "temperature"):
            x = curve["temperature"]
            own.plot(x, curve["own_divergence"], label=training, **style)
            gap.plot(x, curve["fresh_divergence"] - curve["own_divergence"], **style)
            product.plot(x, curve["error"], **style)
            product.plot(x, curve["second_form"], "o", color=style["color"], fillstyle="none")
        own.set(xlabel="λ", ylabel="own: D(P ‖ Gibbs), nats")
        gap.set(xlabel="λ", ylabel="fresh − own, nats")
        product.set(xlabel="λ", ylabel="λ (fresh − own) ○, error —")
        product.axhline(0, color="0.6", lw=0.6, zorder=0)
    samples = table.loc[table["sweep"] == "temperature", "samples"].iloc[0]
    method = _METHODS[table["method"].iloc[0]]
    figure.suptitle(
        f"{title}: the terms of FedGC's generalisation error\nAt {samples} samples, {method}"
    )
    shared_legend(figure)
    return figure


def _columns(table: pd.DataFrame) -> tuple[Figure, list[tuple[list[Axes], Any]]]:
    processes = table.groupby("process", sort=False)
    figure = new_figure(max(2.9 * len(processes), 8.5), 8)
    grid = figure.subplots(3, len(processes), squeeze=False)
    for axes in grid.flat:
        log_x_axis(axes)
    columns = []
    for panels, (name, process) in zip(grid.T, processes, strict=True):
        panels[0].set_title(literal(name, 28))
        columns.append((list(panels), process))
    return figure, columns
