"""Calibrate FedGC and the consistent step on simulated plants with process noise.

Each plant's model is identified from its record, as a user's would be. Two methods then estimate
each off-diagonal block of the transition matrix A, and test it against zero by a Wald test:

- FedGC, with the covariance that its own recursion propagates. The paper's data noise Σ_y can be
  read as the sensors' noise or as their whole variance, and both readings are tested.
- The consistent step, an errors-in-variables estimator that comes with a confidence region.

The measures are the rate of false links, the power, the relative error of a block, and the coverage
of the region. The plants run through the harness in `calibration`. docs/convergence.md explains the
methods and gives the results.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fedgc.core.arrays import Matrix, block_slices
from fedgc.federated.covariance import Variances, propagate_moments
from fedgc.federated.estimates import (
    CONFIDENCE,
    InstantStates,
    fit_row,
    instant_states,
    unbiased_blocks,
    wald_p_value,
)
from fedgc.federated.identify import IdentificationSettings, identify_segments
from fedgc.federated.kalman import filter_client_states
from fedgc.federated.simulate import random_plant
from fedgc.federated.state_space import BlockModel
from fedgc.federated.train import ClientProblem, Rates, client_problem, stable_rates, train_fedgc
from fedgc.studies.calibration import (
    SIGNIFICANCE,
    Method,
    Outcome,
    markdown_table,
    run_methods,
    seeded_generator,
    seeded_generators,
)
from fedgc.studies.plants import Case, Network, random_network, simulate_network

CONSISTENT = "consistent step"
FEDGC_NOISE = "FedGC, Σ_y = sensor noise"
FEDGC_VARIANCE = "FedGC, Σ_y = 1"
# The two families of plants, by the number of sensors in a process.
MANY_SENSORS = "4-30"
FEW_SENSORS = "3-5"
_TOPOLOGIES = ("chain", "fork", "loop")
# At constant rates FedGC forgets, so more rows would only make its recursion take longer.
_MOST_ROWS_FOR_FEDGC = 5000
_PLANT_COLUMNS = ["sensor_noise", "sensors", "rows", "plant", "states_right"]
_HEADINGS = {
    "tested": "Tested",
    "false_links": "False links",
    "power": "Power",
    "median_error": "Median error",
    "coverage_links": "Coverage, links",
    "coverage_absent": "Coverage, absent",
    "states_right": "States right",
}


@dataclass(frozen=True)
class _IdentifiedPlant:
    """A simulated plant, its record, and the model that was identified from that record.

    Attributes
    ----------
    labels : the values of `_PLANT_COLUMNS`
    values : the standardised record, of shape (rows, sensors)
    sent : the states that the processes send for the consistent step
    change_of_basis : takes the true states to the identified ones
    """

    labels: dict[str, Any]
    network: Network
    values: Matrix
    model: BlockModel
    sent: InstantStates
    change_of_basis: Matrix


class _BlockEstimate(NamedTuple):
    """An estimate of a block of A, with its p-value against zero, which is NaN if untested.

    `covariance` is None unless the method offers it as a confidence region.
    """

    source: int
    target: int
    block: Matrix
    p_value: float
    covariance: Matrix | None = None


def measure_plants(seed: int, count: int, noise: float, rows: int) -> pd.DataFrame:
    """Score the methods on `count` plants with many sensors, and on their twins with few.

    Returns a row for each plant, method and ordered pair of processes.
    """

    def plants() -> Iterator[_IdentifiedPlant]:
        for draw, rng in enumerate(seeded_generators(seed, count, f"plants of {rows} rows")):
            for sensors in (MANY_SENSORS, FEW_SENSORS):
                # The twins start from the same random stream, which gives them the same links.
                yield _draw_plant(draw, deepcopy(rng), noise, rows, sensors)

    table = run_methods(plants(), _METHODS).table()
    return table.reindex(
        columns=[*_PLANT_COLUMNS, *table.columns.difference(_PLANT_COLUMNS, sort=False)]
    )


def measure_plant(
    seed: int, draw: int, noise: float, rows: int, sensors: str = MANY_SENSORS
) -> list[Outcome]:
    """Return the rows that `measure_plants` has for plant number `draw` alone."""
    plant = _draw_plant(draw, seeded_generator(seed, draw), noise, rows, sensors)
    return run_methods([plant], _METHODS).rows()


def pool_rates(pairs: pd.DataFrame) -> pd.DataFrame:
    """Pool the rows of `measure_plants` into rates, for each method and family of plants."""

    def rates(case: pd.DataFrame) -> dict[str, float]:
        links = case[case["link"]]
        absent = case[~case["link"]]
        return {
            "plants": case["plant"].nunique(),
            "links": len(links),
            "absent": len(absent),
            "false_links": (absent["p_value"].dropna() < SIGNIFICANCE).mean(),
            "power": (links["p_value"].dropna() < SIGNIFICANCE).mean(),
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


def rates_as_markdown(table: pd.DataFrame) -> str:
    """Lay out a `pool_rates` as a section of Markdown."""
    headings = ["Method", "Rows", "Sensor noise", "Sensors", *_HEADINGS.values()]
    rows = []
    for row in table.to_dict("records"):
        shares = ["" if np.isnan(row[key]) else f"{row[key]:.1%}" for key in _HEADINGS]
        family = [f"{row['rows']:,}", f"{row['sensor_noise']:g}", row["sensors"]]
        rows.append([row["method"], *family, *shares])
    introduction = (
        "## FedGC and the consistent step\n\n"
        f"On {table['plants'].max()} simulated plants with process noise, identified from their "
        "rows. Tested are the pairs that got a p-value. Of those, false links and power are the "
        f"absent and the true links with p < {SIGNIFICANCE}, and coverage is that of the 95% "
        "region. The error is relative to the true block, over all links.\n\n"
    )
    return introduction + markdown_table(headings, rows) + "\n"


def link_p_values(
    problem: ClientProblem, rates: Rates, A_hat: Matrix, blocks: Sequence[slice], data_noise: float
) -> list[float]:
    """Test each block of columns of the last Â against zero, by a Wald test with FedGC's
    covariance.

    The training starts from zero, so the priors add nothing. The fast form of the recursion gives
    the covariance within each row of UᵀÂ, where U holds the left singular vectors of the client's
    own A. It gives none between rows, which leaves the mean of the statistic as it is.
    """
    last = np.array([len(problem.rounds)])
    moments = propagate_moments(problem, rates, Variances(data_noise, 0.0, 0.0), last)
    covariances = moments.row_covariances
    assert covariances is not None
    rows = np.linalg.svd(problem.A).U.T @ A_hat
    p_values = []
    for own in blocks:
        whitened = np.linalg.solve(covariances[:, own, own], rows[:, own, None])[..., 0]
        statistic = np.sum(rows[:, own] * whitened)
        p_values.append(float(chdtrc(whitened.size, statistic)))
    return p_values


def fedgc_transition(network: Network, sensors: list[Matrix]) -> tuple[Matrix, list[Matrix]]:
    """Estimate A by FedGC as in the paper, where each client is given its true A, C, Q and R.

    Returns the estimate, whose diagonal blocks are zero, and each process's change of basis, which
    is the identity. The calibration of links uses it as a rival on long records.
    """
    plant = network.plant
    names = tuple(map(str, range(len(sensors))))
    model = BlockModel(
        plant.A, plant.C, plant.Q, plant.R, names, plant.state_dims, plant.sensor_dims
    )
    segment = np.zeros(len(sensors[0]), dtype=np.int64)
    states = filter_client_states(model, np.hstack(sensors), segment)
    A = np.zeros_like(plant.A)
    for m, own in enumerate(model.states):
        problem = client_problem(model, m, sensors[m], states, segment)
        last = np.array([len(problem.rounds)])
        others = np.delete(np.arange(len(A)), own)
        A[own, others] = train_fedgc(problem, stable_rates(problem, 0.0), last).A_hat[-1]
    return A, [np.eye(size) for size in plant.state_dims]


def _draw_plant(
    draw: int, rng: np.random.Generator, noise: float, rows: int, sensors: str
) -> _IdentifiedPlant:
    """Simulate a plant and identify it. It is kept even if the number of states comes out wrong."""
    topology = _TOPOLOGIES[draw % len(_TOPOLOGIES)]
    network = random_network(Case(topology, noise), rng)
    if sensors == FEW_SENSORS:
        network = _with_few_sensors(network, rng)
    values = np.hstack(simulate_network(network, rows, rng))
    scale = values.std(axis=0)
    values = (values - values.mean(axis=0)) / scale
    sensor_dims = {str(m): size for m, size in enumerate(network.plant.sensor_dims)}
    model = identify_segments([values], sensor_dims, IdentificationSettings()).model
    sent = instant_states(model, values)
    labels = {
        "sensor_noise": noise,
        "sensors": sensors,
        "rows": rows,
        "plant": draw,
        "states_right": model.state_dims == network.plant.state_dims,
    }
    change_of_basis = sent.readout / scale @ network.plant.C
    return _IdentifiedPlant(labels, network, values, model, sent, change_of_basis)


def _with_few_sensors(network: Network, rng: np.random.Generator) -> Network:
    """Redraw a plant with the same links, between processes of 1 or 2 states and 3 to 5 sensors."""
    count = len(network.plant.state_dims)
    states = rng.integers(1, 3, count).tolist()
    sensors = rng.integers(3, 6, count).tolist()
    plant = random_plant(rng, states, sensors, network.links, sensor_noise=network.case.noise)
    return replace(network, plant=plant)


def _suits_fedgc(plant: _IdentifiedPlant) -> bool:
    return len(plant.values) <= _MOST_ROWS_FOR_FEDGC and plant.labels["sensors"] == MANY_SENSORS


def _score_fedgc(plant: _IdentifiedPlant) -> Iterator[Outcome]:
    """Train FedGC at the default rates and ridge, and test it under both readings of Σ_y."""
    model = plant.model
    segment = np.zeros(len(plant.values), np.int64)
    states = filter_client_states(model, plant.values, segment)
    for target, sensors in enumerate(model.sensors):
        problem = client_problem(model, target, plant.values[:, sensors], states, segment)
        rates = stable_rates(problem, 1.0)
        A_hat = train_fedgc(problem, rates, np.array([len(problem.rounds)])).A_hat[-1]
        sources = [m for m in range(len(model.processes)) if m != target]
        blocks = block_slices(model.state_dims[m] for m in sources)
        noises = {FEDGC_NOISE: np.diag(model.R)[sensors].mean(), FEDGC_VARIANCE: 1.0}
        for method, noise in noises.items():
            p_values = link_p_values(problem, rates, A_hat, blocks, noise)
            for source, own, p_value in zip(sources, blocks, p_values, strict=True):
                estimate = _BlockEstimate(source, target, A_hat[:, own], p_value)
                yield {"method": method, **_score_block(plant, estimate)}


def _score_consistent_step(plant: _IdentifiedPlant) -> Iterator[Outcome]:
    """Fit each target's row of A. Only a block that is resolved and unbiased is tested."""
    model = plant.model
    sent = plant.sent
    rounds = np.arange(1, len(plant.values))
    last = np.array([len(rounds)])
    for target, own in enumerate(model.states):
        (fit,) = fit_row(sent.states[:, own], sent, model.states, rounds, last)
        unbiased = unbiased_blocks(fit, model.states, sent.identified, target)
        for source, covariance in enumerate(fit.covariances):
            if source == target:
                continue
            block = fit.A[:, model.states[source]]
            region = covariance if fit.resolved and unbiased[source] else None
            p_value = np.nan if region is None else wald_p_value(block, region)
            yield _score_block(plant, _BlockEstimate(source, target, block, p_value, region))


def _score_block(plant: _IdentifiedPlant, estimate: _BlockEstimate) -> Outcome:
    """Compare a block with the truth. Its error is in the true basis, its region in the model's."""
    source, target, block, p_value, covariance = estimate
    true_states = block_slices(plant.network.plant.state_dims)
    truth = plant.network.plant.A[true_states[target], true_states[source]]
    left = plant.change_of_basis[plant.model.states[target], true_states[target]]
    right = plant.change_of_basis[plant.model.states[source], true_states[source]]
    error = np.linalg.norm(np.linalg.pinv(left) @ block @ right - truth)
    covered = np.nan
    if covariance is not None:
        miss = block - left @ truth @ np.linalg.pinv(right)
        covered = float(wald_p_value(miss, covariance) > 1 - CONFIDENCE)
    is_link = (source, target) in plant.network.links
    return {
        **plant.labels,
        "source": source,
        "target": target,
        "link": is_link,
        "p_value": p_value,
        "relative_error": error / np.linalg.norm(truth) if is_link else np.nan,
        "covered": covered,
    }


_METHODS = [
    Method("FedGC", _score_fedgc, accepts=_suits_fedgc),
    Method(CONSISTENT, _score_consistent_step),
]
