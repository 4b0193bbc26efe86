"""Tabulate a FedGC client's generalisation error against samples, rounds and temperature.

Let P be the distribution of θ after training on data Z, and let Z′ be a new copy of the data. The
generalisation error has two forms (Bermudez et al., 2025)::

    E[L_Z′(θ) - L_Z(θ)] = λ E[D(P ‖ G_Z′) - D(P ‖ G_Z)]

L is the risk, G is the Gibbs measure at temperature λ, and D is the relative entropy. `gaussian`
gives each term exactly for one pair of records. The mean is taken over many records, of which each
is trained on once and is new data for all the others.

A simulated plant gives independent records, called replicas. Otherwise, windows of the one record
stand in for them, with gaps in between. See docs/generalization.md.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.messages import progress
from fedgc.federated.kalman import filter_client_states
from fedgc.federated.simulate import LinearPlant, simulate
from fedgc.federated.state_space import BlockModel
from fedgc.federated.train import ClientProblem, Rates, client_problem
from fedgc.generalization.gaussian import (
    GaussianMeasure,
    QuadraticRisk,
    check_converged,
    empirical_risk,
    expected_risks,
    gibbs_measure,
    relative_entropies,
    trained_measure,
    without_coupling,
)
from fedgc.generalization.holdout import (
    MIN_SAMPLES,
    Blocking,
    Estimate,
    choose_blocking,
    student_interval,
)
from fedgc.reading.record import Record

# Given a number of samples, it returns independent records of one client with that many rounds.
RecordSource = Callable[[int], Sequence[ClientProblem]]

# The values of the column `method`.
FROM_REPLICAS = "independent records"
FROM_WINDOWS = "blocks of one record"

# The sweeps over rounds and temperature use this many samples.
_FIXED_SAMPLES = 64
# The points of those two sweeps. Rounds are counted in passes over the samples.
_PASSES = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
_TEMPERATURES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
# Every replica is trained at every size, so this length sets the time that the curves take.
_LONGEST_REPLICA = 4096


def learning_curve_table(
    model: BlockModel,
    clients: Iterable[tuple[str, ClientProblem, Rates]],
    replicas: Mapping[str, Sequence[ClientProblem]] | None,
    options: Mapping[str, Any],
    prior_variance: float,
) -> pd.DataFrame:
    """Build the table of ``errors.csv``, with the `client_curves` of every process.

    Parameters
    ----------
    clients : each process's name, problem and rates
    replicas : from `simulate_replicas`, or None to use windows of each client's own record
    options : the configuration's section ``generalization``
    prior_variance : the variance of each entry of the first θ and Â
    """
    tables = []
    for name, problem, rates in clients:
        if replicas:
            method = FROM_REPLICAS
            records = records_from_replicas(replicas[name])
            longest = len(replicas[name][0].rounds)
        else:
            method = FROM_WINDOWS
            samples = len(problem.rounds)
            blocking = choose_blocking(model.A, samples, options["folds"], options["gap"])
            records = records_from_windows(problem, blocking, options["records"])
            longest = samples // blocking.folds - blocking.gap
        table = client_curves(records, longest, rates, prior_variance)
        table.insert(0, "process", name)
        tables.append(table.assign(method=method))
    return pd.concat(tables)


def client_curves(
    records: RecordSource, most_samples: int, rates: Rates, prior_variance: float
) -> pd.DataFrame:
    """Tabulate one client's error at each point of three sweeps, trained federated and alone.

    One round takes one sample. The sweep ``samples`` makes one pass over ever more samples, and
    ``rounds`` makes ever more passes over a fixed number. The sweep ``temperature`` makes one pass,
    and adds the relative entropies at each λ.
    """
    fixed = min(_FIXED_SAMPLES, most_samples)
    doublings = (most_samples // MIN_SAMPLES).bit_length()
    sizes = [MIN_SAMPLES * 2**k for k in range(doublings)]
    points = [
        *(("samples", size, size) for size in sizes),
        *(("rounds", fixed, int(fixed * passes)) for passes in _PASSES),
        ("temperature", fixed, fixed),
    ]
    rows = []
    for sweep, samples, rounds in progress(points, "generalisation"):
        problems = records(samples)
        risks = [empirical_risk(problem, problem.rounds) for problem in problems]
        for training, chosen in (("federated", rates), ("alone", without_coupling(rates))):
            measures = [
                trained_measure(problem, chosen, np.resize(problem.rounds, rounds), prior_variance)
                for problem in problems
            ]
            place = {"training": training, "sweep": sweep, "samples": samples, "rounds": rounds}
            row = {**place, "records": len(problems), **_error_columns(measures, risks)}
            terms = _divergence_terms(measures, risks) if sweep == "temperature" else [{}]
            rows += [row | each for each in terms]
    return pd.DataFrame(rows)


def cross_record_error(risks: Matrix) -> Estimate:
    """Estimate the generalisation error from a square table of risks.

    ``risks[i, j]`` is the risk on record j after training on record i. The estimate is the mean off
    the diagonal minus the mean on it. Every record is in both means, so its own difficulty cancels.
    The interval is a jackknife over records.
    """
    count = len(risks)
    own = np.diag(risks)
    fresh = risks.sum() - own.sum()
    fresh_without = fresh - (risks.sum(axis=0) + risks.sum(axis=1) - 2 * own)
    leave_one_out = (fresh_without / (count - 2) - (own.sum() - own)) / (count - 1)
    error = fresh / (count * (count - 1)) - own.mean()
    return student_interval(error, np.sqrt((count - 1) * leave_one_out.var()), count)


def _error_columns(measures: list[GaussianMeasure], risks: list[QuadraticRisk]) -> dict[str, float]:
    """Compute the risks and the error, given each record's trained measure and its risk."""
    with np.errstate(invalid="ignore", over="ignore"):
        table = expected_risks(measures, risks)
        error = cross_record_error(table)
    check_converged(table, max(risk.constant for risk in risks))
    train_risk = float(np.diag(table).mean())
    test_risk = train_risk + error.value
    return {"train_risk": train_risk, "test_risk": test_risk, **error.columns("error")}


def _divergence_terms(
    measures: list[GaussianMeasure], risks: list[QuadraticRisk]
) -> Iterator[dict[str, Any]]:
    """Yield the relative entropies at each temperature, and the error that they give."""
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


# Sources of records


def simulate_replicas(
    plant: LinearPlant, raw: pd.DataFrame, record: Record, model: BlockModel, count: int, seed: int
) -> dict[str, list[ClientProblem]] | None:
    """Simulate `count` new records of the plant, and return each process's problem on each.

    `raw` is the plant's first record, and `record` is what reading made of it. The replicas keep
    that choice of columns, that scaling and the same model. If reading did more than choose and
    scale columns, the replicas would not be comparable, and the result is None.
    """
    columns = raw.columns.get_indexer(record.columns)
    original = raw.to_numpy()[:, columns]
    mean = original.mean(axis=0)
    deviation = original.std(axis=0)
    if original.shape != record.values.shape:
        return None
    if not np.allclose((original - mean) / deviation, record.values, atol=1e-4):
        return None

    # The seed's own stream drew the plant and its first record, so the replicas need another.
    rng = np.random.default_rng(seed).spawn(1)[0]
    rows = min(len(original), _LONGEST_REPLICA) + 1
    segment = np.zeros(rows, dtype=np.int64)
    problems: dict[str, list[ClientProblem]] = {name: [] for name in model.processes}
    for _ in range(count):
        values = (simulate(plant, rows, rng)[:, columns] - mean) / deviation
        states = filter_client_states(model, values, segment)
        for m, (name, sensors) in enumerate(zip(model.processes, model.sensors, strict=True)):
            problems[name].append(client_problem(model, m, values[:, sensors], states, segment))
    return problems


def records_from_replicas(problems: Sequence[ClientProblem]) -> RecordSource:
    """Use the first samples of each replica as the records."""
    return lambda samples: [replace(each, rounds=each.rounds[:samples]) for each in problems]


def records_from_windows(problem: ClientProblem, blocking: Blocking, most: int) -> RecordSource:
    """Use up to `most` separate windows of one record in place of independent records."""
    return lambda samples: [
        replace(problem, rounds=window)
        for window in spaced_windows(problem.rounds, samples, blocking.gap, most)
    ]


def spaced_windows(rounds: Indices, samples: int, gap: int, most: int) -> list[Indices]:
    """Spread up to `most` windows of `samples` rounds over the record, at least `gap` apart."""
    count = min(len(rounds) // (samples + gap), most)
    stride = len(rounds) // count
    return [rounds[start : start + samples] for start in range(0, count * stride, stride)]
