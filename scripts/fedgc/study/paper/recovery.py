"""Where FedGC finds the true block and where it does not: its error against process noise."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedgc.core.arrays import Matrix
from fedgc.core.messages import progress
from fedgc.core.plotting import (
    COLOURS,
    CONSISTENT_LINE,
    FEDGC_LINE,
    GUIDE_LINE,
    level_text,
    new_figure,
    shared_legend,
)
from fedgc.settings import as_keywords
from fedgc.study.consistent.client import instant_states
from fedgc.study.consistent.server import fit_row
from fedgc.study.paper.plant import Setting, fan_out
from fedgc.study.training.descent import train
from fedgc.study.training.rates import check_bounded, chosen_rates, stable_rates

# The means have a norm of 1, so the last level is as large as the signal.
PROCESS_NOISES = (0.0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_PLANTS = 10
_METHODS = {
    "fedgc": ("FedGC, recovery setting", FEDGC_LINE),
    "fedgc_defaults": ("FedGC, default rates and ridge", {"color": COLOURS[2], "linestyle": "-."}),
    "consistent": ("consistent step", CONSISTENT_LINE),
}
_BLOCKS = {
    "link": ("(a) the link", r"$\|\hat A_{21} - A_{21}\|_F \,/\, \|A_{21}\|_F$"),
    "absent": ("(b) the absent block", r"$\|\hat A_{12}\|_F \,/\, \|A_{21}\|_F$"),
}


def recovery_table(setting: Setting) -> pd.DataFrame:
    """`plant_errors` at every process noise, for the plants of consecutive seeds."""
    cases = list(product(range(setting.seed, setting.seed + _PLANTS), PROCESS_NOISES))
    return pd.DataFrame(
        {"seed": seed, "process_noise": noise, **row}
        for seed, noise in progress(cases, "recovery")
        for row in plant_errors(replace(setting, seed=seed), noise)
    )


def plant_errors(setting: Setting, process_noise: float) -> Iterator[dict[str, Any]]:
    """Each method's last error in each block, as a share of the true link's norm."""
    model, record, problems = fan_out(
        setting.seed, setting.simulation, setting.processes, process_noise
    )
    sent, (first, second) = instant_states(model, record.values), model.states
    targets = sent.states - record.inputs if setting.simulation["known_input"] else sent.states
    for block, target, source in (("link", 1, 0), ("absent", 0, 1)):
        problem = setting.cut_short(problems[target])
        own, other, last = (
            model.states[target],
            model.states[source],
            np.array([len(problem.rounds)]),
        )
        stable = stable_rates(problem, max(setting.uncertainty["levels"]))
        rates = chosen_rates(as_keywords(setting.training), stable)
        (fit,) = fit_row(targets[:, own], sent, model.states, problem.rounds, last)
        estimates: dict[str, Matrix] = {
            "fedgc": train(problem, rates, last).A_hat[-1],
            "fedgc_defaults": train(problem, stable, last).A_hat[-1],
            "consistent": fit.A[:, other],
        }
        check_bounded([estimates["fedgc"]], rates, stable)
        for method, estimate in estimates.items():
            error = np.linalg.norm(estimate - model.A[own, other])
            relative = error / np.linalg.norm(model.A[second, first])
            yield {"method": method, "block": block, "relative_error": relative}


def recovery_figure(table: pd.DataFrame) -> Figure:
    """The median of the plants, in a band from the best to the worst."""
    figure = new_figure(8, 3.4)
    panels = figure.subplots(1, 2, sharey=True, subplot_kw={"yscale": "log"})
    panels[0].axhline(1, label="guessing zero", **GUIDE_LINE)
    for axes, (block, (title, symbol)) in zip(panels, _BLOCKS.items(), strict=True):
        for method, (label, style) in _METHODS.items():
            chosen = table[(table["block"] == block) & (table["method"] == method)]
            errors = chosen.groupby("process_noise")["relative_error"]
            axes.plot(errors.median(), label=label, marker="o", markersize=3, **style)
            low, high = errors.min(), errors.max()
            axes.fill_between(low.index, low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.set_xscale("symlog", linthresh=PROCESS_NOISES[1], linscale=0.9)
        axes.set_xticks(PROCESS_NOISES, list(map(level_text, PROCESS_NOISES)))
        axes.set(title=title, xlabel="process noise q, for Q = q I", ylabel=symbol)
    shared_legend(figure)
    return figure
