"""A data set's generalisation errors and their terms: a column for each process.

A FedGC client's error against samples and rounds, and its terms against λ, over many records.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from fedgc.core.messages import progress
from fedgc.core.plotting import curves_of, literal, log_x_axis, new_figure, shared_legend
from fedgc.federated.train import ClientProblem, Rates
from fedgc.generalization.gaussian import (
    Gaussian,
    Risk,
    alone,
    check_converged,
    empirical_risk,
    expected_risks,
    gibbs_measure,
    relative_entropies,
    trained_measure,
)
from fedgc.generalization.holdout import FEWEST_SAMPLES, Blocking, crossed_error, spaced_windows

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


# Gives independent records of one client, each with the asked number of samples as its rounds.
Records = Callable[[int], Sequence[ClientProblem]]

_FIXED_SAMPLES = 64
_PASSES = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
_TEMPERATURES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


def windows_of(problem: ClientProblem, blocking: Blocking, most: int) -> Records:
    """Stretches of one record, which stand in for independent ones."""
    return lambda samples: [
        replace(problem, rounds=window)
        for window in spaced_windows(problem.rounds, samples, blocking.gap, most)
    ]


def beginnings_of(problems: Sequence[ClientProblem]) -> Records:
    return lambda samples: [replace(each, rounds=each.rounds[:samples]) for each in problems]


def client_curves(
    records: Records, most_samples: int, rates: Rates, prior_variance: float
) -> pd.DataFrame:
    """A row for each training, federated or alone, and each point of the three sweeps.

    One round takes one sample. So `samples` makes one pass over ever more of them, and `rounds`
    goes again and again through a fixed number.
    """
    fixed = min(_FIXED_SAMPLES, most_samples)
    sizes = [FEWEST_SAMPLES << k for k in range((most_samples // FEWEST_SAMPLES).bit_length())]
    points = [
        *(("samples", size, size) for size in sizes),
        *(("rounds", fixed, int(fixed * passes)) for passes in _PASSES),
        ("temperature", fixed, fixed),
    ]
    rows = []
    for sweep, samples, rounds in progress(points, "generalisation"):
        problems = records(samples)
        risks = [empirical_risk(problem, problem.rounds) for problem in problems]
        for training, chosen in (("federated", rates), ("alone", alone(rates))):
            measures = [
                trained_measure(problem, chosen, np.resize(problem.rounds, rounds), prior_variance)
                for problem in problems
            ]
            place = {"training": training, "sweep": sweep, "samples": samples, "rounds": rounds}
            row = {**place, "records": len(problems), **_errors(measures, risks)}
            terms = _terms(measures, risks) if sweep == "temperature" else [{}]
            rows += [row | each for each in terms]
    return pd.DataFrame(rows)


def _errors(measures: list[Gaussian], risks: list[Risk]) -> dict[str, float]:
    with np.errstate(invalid="ignore", over="ignore"):
        table = expected_risks(measures, risks)
        error = crossed_error(table)
    check_converged(table, max(risk.constant for risk in risks))
    train_risk = float(np.diag(table).mean())
    test_risk = train_risk + error.value
    return {"train_risk": train_risk, "test_risk": test_risk, **error.columns("error")}


def _terms(measures: list[Gaussian], risks: list[Risk]) -> Iterator[dict[str, Any]]:
    """The second closed form, with each record as the fresh data of all the others."""
    own = np.eye(len(risks), dtype=bool)
    for temperature in _TEMPERATURES:
        table = np.stack(
            [relative_entropies(measures, gibbs_measure(risk, temperature)) for risk in risks]
        )
        yield {
            "temperature": temperature,
            "own_divergence": table[own].mean(),
            "fresh_divergence": table[~own].mean(),
            "second_form": temperature * (table[~own].mean() - table[own].mean()),
        }
