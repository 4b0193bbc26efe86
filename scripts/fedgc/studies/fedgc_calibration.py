"""A Wald test of each block of Â against FedGC's own covariance.

The consistent step and FedGC on random plants, identified from their rows as any record is.

The calibration's pairs as rates, and as a section of Markdown.

FedGC on a simulated plant whose local models are known.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fedgc.core.arrays import Matrix, block_slices
from fedgc.federated.covariance import Variances, propagate
from fedgc.federated.estimates import (
    CONFIDENCE,
    fit_row,
    instant_states,
    unbiased_blocks,
    wald_p_value,
)
from fedgc.federated.identify import IdentificationSettings, identify
from fedgc.federated.kalman import client_states
from fedgc.federated.simulate import random_plant
from fedgc.federated.state_space import Model
from fedgc.federated.train import ClientProblem, Rates, client_problem, stable_rates, train
from fedgc.studies.plants import Case, Network, random_network, record_of


def link_p_values(
    problem: ClientProblem, rates: Rates, A_hat: Matrix, blocks: Sequence[slice], data_noise: float
) -> list[float]:
    """For each block of columns of the last Â, the χ² tail of its distance from zero.

    The training starts from zero, so the priors add nothing. The fast form gives the covariance
    within each row of UᵀÂ and not between rows, which leaves the statistic's mean as it is.
    """
    last = np.array([len(problem.rounds)])
    covariances = propagate(problem, rates, Variances(data_noise, 0.0, 0.0), last).row_covariances
    assert covariances is not None
    rows = np.linalg.svd(problem.A).U.T @ A_hat
    p_values = []
    for own in blocks:
        whitened = np.linalg.solve(covariances[:, own, own], rows[:, own, None])[..., 0]
        p_values.append(float(chdtrc(whitened.size, np.sum(rows[:, own] * whitened))))
    return p_values


CONSISTENT = "consistent step"
FEDGC_NOISE, FEDGC_VARIANCE = "FedGC, Σ_y = sensor noise", "FedGC, Σ_y = 1"
MANY_SENSORS, FEW_SENSORS = "4-30", "3-5"
_TOPOLOGIES = ("chain", "fork", "loop")
# At constant rates FedGC forgets, so more rows would only make its recursion take longer.
_MOST_ROWS_FOR_FEDGC = 5000

# One method's block of A, its p-value against zero or NaN, and its covariance if that is a region.
Finding = tuple[str, int, int, Matrix, float, Matrix | None]


def measure_plant(
    seed: int, draw: int, noise: float, rows: int, sensors: str = MANY_SENSORS
) -> Iterator[dict[str, Any]]:
    """A row for each method and ordered pair. A plant with a wrong state count stays in."""
    rng = np.random.default_rng([seed, draw])
    network = random_network(Case(_TOPOLOGIES[draw % len(_TOPOLOGIES)], noise), rng)
    if sensors == FEW_SENSORS:
        network = _with_few_sensors(network, rng)
    plant, values = network.plant, np.hstack(record_of(network, rows, rng))
    scale = values.std(axis=0)
    values = (values - values.mean(axis=0)) / scale
    sensor_dims = {str(m): size for m, size in enumerate(plant.sensor_dims)}
    model = identify([values], sensor_dims, IdentificationSettings()).model
    sent = instant_states(model, values)
    change = sent.readout / scale @ plant.C
    rounds, last = np.arange(1, rows), np.array([rows - 1])

    with_fedgc = rows <= _MOST_ROWS_FOR_FEDGC and sensors == MANY_SENSORS
    findings = list(_fedgc_findings(model, values)) if with_fedgc else []
    for target, own in enumerate(model.states):
        (fit,) = fit_row(sent.states[:, own], sent, model.states, rounds, last)
        unbiased = unbiased_blocks(fit, model.states, sent.identified, target)
        for source, covariance in enumerate(fit.covariances):
            block = fit.A[:, model.states[source]]
            region = covariance if fit.resolved and unbiased[source] else None
            p_value = np.nan if region is None else wald_p_value(block, region)
            if source != target:
                findings.append((CONSISTENT, source, target, block, p_value, region))
    for finding in findings:
        yield {
            "sensor_noise": noise,
            "sensors": sensors,
            "rows": rows,
            "plant": draw,
            "states_right": model.state_dims == plant.state_dims,
            **_scored(finding, network, model, change),
        }


def _with_few_sensors(network: Network, rng: np.random.Generator) -> Network:
    """The same links, between processes of 1 or 2 states and 3 to 5 sensors."""
    count = len(network.plant.state_dims)
    states, sensors = rng.integers(1, 3, count).tolist(), rng.integers(3, 6, count).tolist()
    plant = random_plant(rng, states, sensors, network.links, sensor_noise=network.case.noise)
    return replace(network, plant=plant)


def _fedgc_findings(model: Model, values: Matrix) -> Iterator[Finding]:
    """At the pipeline's default rates and ridge, with two readings of the paper's Σ_y."""
    segment = np.zeros(len(values), np.int64)
    states = client_states(model, values, segment)
    for target, sensors in enumerate(model.sensors):
        problem = client_problem(model, target, values[:, sensors], states, segment)
        rates = stable_rates(problem, 1.0)
        A_hat = train(problem, rates, np.array([len(problem.rounds)])).A_hat[-1]
        sources = [m for m in range(len(model.processes)) if m != target]
        blocks = block_slices(model.state_dims[m] for m in sources)
        noises = {FEDGC_NOISE: np.diag(model.R)[sensors].mean(), FEDGC_VARIANCE: 1.0}
        for method, noise in noises.items():
            p_values = link_p_values(problem, rates, A_hat, blocks, noise)
            for source, own, p_value in zip(sources, blocks, p_values, strict=True):
                yield method, source, target, A_hat[:, own], p_value, None


def _scored(finding: Finding, network: Network, model: Model, change: Matrix) -> dict[str, Any]:
    """`change` takes the true states to the identified ones. Errors are in the true basis."""
    method, source, target, block, p_value, covariance = finding
    true_states = block_slices(network.plant.state_dims)
    truth = network.plant.A[true_states[target], true_states[source]]
    left, right = (change[model.states[m], true_states[m]] for m in (target, source))
    error = np.linalg.norm(np.linalg.pinv(left) @ block @ right - truth)
    miss = block - left @ truth @ np.linalg.pinv(right)
    is_link = (source, target) in network.links
    return {
        "method": method,
        "source": source,
        "target": target,
        "link": is_link,
        "p_value": p_value,
        "relative_error": error / np.linalg.norm(truth) if is_link else np.nan,
        "covered": (
            np.nan if covariance is None else float(wald_p_value(miss, covariance) > 1 - CONFIDENCE)
        ),
    }


_LEVEL = 0.05
_HEADINGS = {
    "tested": "Tested",
    "false_links": "False links",
    "power": "Power",
    "median_error": "Median error",
    "coverage_links": "Coverage, links",
    "coverage_absent": "Coverage, absent",
    "states_right": "States right",
}


def summary_table(pairs: pd.DataFrame) -> pd.DataFrame:
    """A row for each method and family, from the rows of `measure_plant`."""

    def rates(case: pd.DataFrame) -> dict[str, float]:
        links, absent = case[case["link"]], case[~case["link"]]
        return {
            "plants": case["plant"].nunique(),
            "links": len(links),
            "absent": len(absent),
            "false_links": (absent["p_value"].dropna() < _LEVEL).mean(),
            "power": (links["p_value"].dropna() < _LEVEL).mean(),
            "median_error": links["relative_error"].median(),
            "coverage_links": links["covered"].mean(),
            "coverage_absent": absent["covered"].mean(),
            "states_right": case.groupby("plant")["states_right"].first().mean(),
            "tested": case["p_value"].notna().mean(),
        }

    keys = ["method", "rows", "sensor_noise", "sensors"]
    return pd.DataFrame(
        {**dict(zip(keys, place, strict=True)), **rates(case)}
        for place, case in pairs.groupby(keys)
    )


def summary_markdown(table: pd.DataFrame) -> str:
    headings = ["Method", "Rows", "Sensor noise", "Sensors", *_HEADINGS.values()]
    lines = [headings, ["---"] * len(headings)]
    for row in table.to_dict("records"):
        shares = ["" if np.isnan(row[key]) else f"{row[key]:.1%}" for key in _HEADINGS]
        family = [f"{row['rows']:,}", f"{row['sensor_noise']:g}", row["sensors"]]
        lines.append([row["method"], *family, *shares])
    return (
        "## FedGC and the consistent step\n\n"
        f"On {table['plants'].max()} simulated plants with process noise, identified from their "
        "rows. Tested are the pairs that got a p-value. Of those, false links and power are the "
        f"absent and the true links with p < {_LEVEL}, and coverage is that of the 95% region. The "
        "error is relative to the true block, over all links.\n\n"
    ) + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def fedgc_transition(network: Network, sensors: list[Matrix]) -> tuple[Matrix, list[Matrix]]:
    """FedGC as the paper has it: each client is given its true A, C, Q and R."""
    plant = network.plant
    names = tuple(map(str, range(len(sensors))))
    model = Model(plant.A, plant.C, plant.Q, plant.R, names, plant.state_dims, plant.sensor_dims)
    segment = np.zeros(len(sensors[0]), dtype=np.int64)
    states = client_states(model, np.hstack(sensors), segment)
    A = np.zeros_like(plant.A)
    for m, own in enumerate(model.states):
        problem = client_problem(model, m, sensors[m], states, segment)
        last = np.array([len(problem.rounds)])
        others = np.delete(np.arange(len(A)), own)
        A[own, others] = train(problem, stable_rates(problem, 0.0), last).A_hat[-1]
    return A, [np.eye(size) for size in plant.state_dims]
