"""The figures of privacy against error, of the nonlinear filters, and of forgetting."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgc.core.plotting import GUIDE_LINE, level_text, line_style, new_figure

_FILTERS = {
    "linear": "linear Kalman filter",
    "extended": "extended Kalman filter",
    "gaussian_process": "Gaussian process",
}
_ENSEMBLE: dict[str, Any] = {"marker": "o", "ms": 4, "mfc": "none", "linestyle": "none"}
_ERROR = r"$\|\hat A_{21} - A_{21}\|_F$"


def privacy_figure(table: pd.DataFrame) -> Figure:
    figure = new_figure(10, 3.6)
    spread, error, site = figure.subplots(1, 3, subplot_kw={"xscale": "log", "yscale": "log"})
    epsilon, colour = table["epsilon"], line_style(0)["color"]
    at_delta = f"at δ = {level_text(table['delta'].iloc[0])}"
    for axes, column in ((spread, "trace_cov"), (error, "rms_error")):
        axes.plot(epsilon, table[column], label="FedGC, propagated", **line_style(0))
        drawn = table[f"{column}_ensemble"]
        axes.plot(epsilon, drawn, label="FedGC, ensemble", color=colour, **_ENSEMBLE)
        axes.set_xlabel(f"total ε {at_delta}, for the whole record")
    error.plot(epsilon, table["error_without_privacy"], label="FedGC, no privacy", **line_style(1))
    error.axhline(table["reference_norm"].iloc[0], label="guessing zero", **GUIDE_LINE)
    site.axhline(table["reference_norm"].iloc[0], **GUIDE_LINE)
    site.plot(epsilon, table["site_median_error"], **line_style(2))
    spread.set(title="FedGC: variance that the noise adds", ylabel=r"Tr $\Sigma_A$")
    error.set(title="FedGC: root mean square error", ylabel=_ERROR, yscale="linear")
    error.set_ylim(0, 1.1 * error.get_ylim()[1])
    site.set(
        title="Regression on a site's rows: median error",
        xlabel=f"total ε {at_delta}, for one row",
        ylabel=_ERROR,
    )
    figure.legend(*error.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def nonlinear_figure(table: pd.DataFrame) -> Figure:
    figure = new_figure(8, 6)
    (theta, A_hat), (state, error) = figure.subplots(2, 2, subplot_kw={"xscale": "log"})
    for number, (name, curves) in enumerate(table.groupby("filter", sort=False)):
        style, rounds = line_style(number), curves["round"]
        for axes, column in ((theta, "trace_theta"), (A_hat, "trace_A")):
            axes.plot(rounds, curves[column], **style)
            drawn = curves[f"{column}_ensemble"]
            axes.plot(rounds, drawn, color=style["color"], markevery=3, **_ENSEMBLE)
        state.plot(rounds, curves["state_error"], **style)
        error.plot(rounds, curves["error"], label=_FILTERS[name], **style)
    error.axhline(table["reference_norm"].iloc[0], label="guessing zero", **GUIDE_LINE)
    theta.set(title="θ of the driven process", ylabel=r"Tr $\Sigma_\theta$", yscale="log")
    A_hat.set(title="Â of the link", ylabel=r"Tr $\Sigma_A$", yscale="log")
    state.set(title="Filtered state against the true one", ylabel="root mean square error so far")
    error.set(title="Â against the true link", ylabel=_ERROR)
    for axes in (state, error):
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    for axes in figure.axes:
        axes.set_xlabel("round")
    ensemble = Line2D([], [], color="black", label="ensemble", **_ENSEMBLE)
    handles = [*error.get_legend_handles_labels()[0], ensemble]
    figure.legend(handles=handles, loc="outside lower center", ncols=5)
    return figure


def forgetting_figure(table: pd.DataFrame) -> Figure:
    figure = new_figure(9, 3.8)
    server, states = figure.subplots(1, 2, sharey=True)
    gradient = table[table["method"] == "gradient"]
    for axes, method in ((server, "server"), (states, "states")):
        axes.plot(gradient["round"], gradient["truth"], label="true link", **GUIDE_LINE)
        fits = table[table["method"] == method].groupby("forgetting", sort=False)
        for number, (factor, fit) in enumerate(fits):
            label = "no forgetting" if factor == 1 else f"memory of {1 / (1 - factor):.0f} rounds"
            style, margin = line_style(number), 1.96 * fit["deviation"]
            axes.plot(fit["round"], fit["estimate"], label=label, **style)
            band = fit["estimate"] - margin, fit["estimate"] + margin
            axes.fill_between(fit["round"], *band, color=style["color"], alpha=0.2, lw=0)
        axes.set_xlabel("round")
    server.plot(
        gradient["round"],
        gradient["estimate"],
        label="FedGC's gradient steps",
        color="black",
        lw=0.4,
        zorder=1.5,
    )
    server.set(title="FedGC's server loss", ylabel="link, source → target")
    states.set_title("Regression on the Kalman states, with 95% bands")
    figure.legend(*server.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
