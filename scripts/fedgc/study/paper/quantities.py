"""The numbers behind every figure: each quantity by round, propagated and measured.

A table has the columns `KEYS`, then `value` from the recursion, `ensemble` and `ensemble_error`
from real trainings, and at the last round `steady`. A client's own quantities have source = target.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Matrix, block_slices
from fedgc.core.messages import progress
from fedgc.study.identification.model import Model
from fedgc.study.sweep_names import SWEEPS
from fedgc.study.training.problem import ClientProblem, log_spaced_rounds, reference_row
from fedgc.study.uncertainty.all_clients import Study
from fedgc.study.uncertainty.block_table import curve_table
from fedgc.study.uncertainty.covariances import PAIRS, covariances, size_of
from fedgc.study.uncertainty.ensemble import ensemble_draws, sample_covariance, sample_trace
from fedgc.study.uncertainty.joint import JointMoments, propagate_joint
from fedgc.study.uncertainty.sources import Variances
from fedgc.study.uncertainty.steady_state import steady_state
from fedgc.study.uncertainty.sweeps import run_sweeps

KEYS = ["source", "target", "sweep", "level", "round", "quantity"]
# The paper follows real plants for so many rounds. A whole record is too long for an ensemble.
PAPER_ROUNDS = 1000
_TRACES = ("Sigma_A", "Sigma_theta")
_PROPAGATED_POINTS, _MEASURED_POINTS, _POINTS_AFTER_SHIFT = 200, 16, 12

Row = dict[str, Any]


def synthetic_curves(study: Study, shifts: Sequence[int], members: int, seed: int) -> pd.DataFrame:
    """Every quantity over all rounds. `steady` is the fixed point, and `radius` its ρ(F̄)."""
    measured = log_spaced_rounds(study.rounds, _MEASURED_POINTS)
    after_shifts = [shift - 2 + log_spaced_rounds(shift, _POINTS_AFTER_SHIFT) for shift in shifts]
    checkpoints = _checkpoints(study, measured, np.array(shifts, np.int64), *after_shifts)

    def others(process: int, variances: Variances) -> Iterator[Row]:
        history = propagate_joint(
            study.problems[process], study.rates[process], variances, checkpoints
        )
        for done, moments in zip(checkpoints, history, strict=True):
            rows = _sizes(study, process, moments, variances, done, "value")
            yield from (row for row in rows if row["quantity"] not in _TRACES)

    def steady(process: int, variances: Variances) -> Iterator[Row]:
        state = steady_state(study.problems[process], study.rates[process], variances.data_noise)
        for row in _sizes(study, process, state.moments, variances, study.rounds, "steady"):
            yield {**row, "radius": state.radius}

    table = pd.concat([_traces(study, checkpoints), _over_sweeps(study, others, "covariances")])
    table = table.merge(_ensemble(study, list(PAIRS), measured, members, seed), "left", KEYS)
    table = table.merge(_over_sweeps(study, steady, "steady states"), "left", KEYS)
    return table.assign(mean_shifts=table["round"].isin(shifts))


def real_curves(study: Study, members: int, seed: int) -> pd.DataFrame:
    """The traces and errors over all rounds, and their ensemble over the first `PAPER_ROUNDS`.

    Centred data have limits of zero, so `steady` is the mean over the later half of the rounds.
    """
    measured = log_spaced_rounds(min(study.rounds, PAPER_ROUNDS), _MEASURED_POINTS)
    table = _traces(study, _checkpoints(study, measured))
    curve = [key for key in KEYS if key != "round"]
    late = table[table["quantity"].isin(_TRACES) & (table["round"] >= study.rounds / 2)]
    steady = late.groupby(curve, as_index=False).agg(steady=("value", "mean"))
    table = table.merge(_ensemble(study, _TRACES, measured, members, seed), "left", KEYS)
    return table.merge(steady.assign(round=study.rounds), "left", KEYS)


def _checkpoints(study: Study, *required: Indices) -> Indices:
    rounds = np.concatenate([log_spaced_rounds(study.rounds, _PROPAGATED_POINTS), *required])
    return np.unique(rounds.clip(1, study.rounds))


def _traces(study: Study, checkpoints: Indices) -> pd.DataFrame:
    """From the fast form, as in any data set's own results."""
    tables = []
    for process, (problem, rates) in enumerate(zip(study.problems, study.rates, strict=True)):
        sweeps = run_sweeps(problem, rates, study.levels, study.baseline, checkpoints)
        tables.append(curve_table(study.model, process, sweeps, study.levels, checkpoints))
    table = pd.concat(tables).melt(KEYS[:-1], var_name="quantity").dropna()
    block = np.where(table["source"] == table["target"], "Sigma_theta", "Sigma_A")
    return table.assign(quantity=table["quantity"].mask(table["quantity"] == "trace_cov", block))


def _over_sweeps(
    study: Study, rows_of: Callable[[int, Variances], Iterator[Row]], what: str
) -> pd.DataFrame:
    """The rows of each client at each level of each sweep. A setting that recurs is run once."""
    known: dict[tuple[int, Variances], pd.DataFrame] = {}
    tables = []
    cases = list(product(range(len(study.problems)), SWEEPS, study.levels))
    for process, sweep, level in progress(cases, what):
        case = (process, study.variances(sweep, level))
        if case not in known:
            known[case] = pd.DataFrame(rows_of(*case))
        tables.append(
            known[case].assign(target=study.model.processes[process], sweep=sweep, level=level)
        )
    return pd.concat(tables)


def _parts(model: Model, process: int) -> Iterator[tuple[str, str, slice, slice]]:
    """Each covariance's source and name, and its rows and columns: Â is cut into its blocks."""
    others = [m for m in range(len(model.processes)) if m != process]
    blocks = block_slices(model.state_dims[process] * model.state_dims[m] for m in others)
    whole = slice(None)
    for name, (first, second) in PAIRS.items():
        if first != "A_hat":
            yield model.processes[process], name, whole, whole
            continue
        for source, block in zip(others, blocks, strict=True):
            yield model.processes[source], name, block, block if second == "A_hat" else whole


def _sizes(
    study: Study,
    process: int,
    moments: JointMoments | None,
    variances: Variances,
    done: int,
    column: str,
) -> Iterator[Row]:
    problem, rates = study.problems[process], study.rates[process]
    row = problem.rounds[done - 1]
    matrices = covariances(problem, rates, moments, variances.data_noise, row) if moments else None
    for source, name, rows, columns in _parts(study.model, process):
        size = size_of(name, matrices[name][rows, columns]) if matrices else np.nan
        yield {"source": source, "round": done, "quantity": name, column: size}


def _ensemble(
    study: Study, names: Sequence[str], checkpoints: Indices, members: int, seed: int
) -> pd.DataFrame:
    def rows_of(process: int, variances: Variances) -> Iterator[Row]:
        # Common draws at every level keep the differences between levels free of sampling noise.
        rng = np.random.default_rng([seed, process])
        problem = _first_rounds(study.problems[process], checkpoints[-1])
        draws = ensemble_draws(problem, study.rates[process], variances, checkpoints, members, rng)
        misses = draws["A_hat"] - reference_row(study.model, process).ravel(order="F")
        parts = [part for part in _parts(study.model, process) if part[1] in names]
        for (k, done), (source, name, rows, columns) in product(enumerate(checkpoints), parts):
            first, second = (draws[variable][k] for variable in PAIRS[name])
            measures = {name: _measure(name, first[:, rows], second[:, columns])}
            if name == "Sigma_A":
                measures |= _errors(misses[k, :, rows])
            for quantity, (size, error) in measures.items():
                place = {"source": source, "round": done, "quantity": quantity}
                yield {**place, "ensemble": size, "ensemble_error": error}

    return _over_sweeps(study, rows_of, "ensembles")


def _first_rounds(problem: ClientProblem, count: int) -> ClientProblem:
    """Without the later sensor rows, for which no noise need then be drawn."""
    rounds = problem.rounds[:count]
    return replace(problem, sensors=problem.sensors[: rounds[-1] + 1], rounds=rounds)


def _measure(name: str, first: Matrix, second: Matrix) -> tuple[float, float]:
    if len(set(PAIRS[name])) == 1:
        return sample_trace(first)
    covariance, error = sample_covariance(first, second)
    return size_of(name, covariance), error


def _errors(misses: Matrix) -> dict[str, tuple[float, float]]:
    """The error of the mean and the root mean square error, each with its standard error."""
    members, squares = len(misses), np.sum(misses**2, axis=1)
    rms = np.sqrt(squares.mean())
    return {
        "error": (
            float(np.linalg.norm(misses.mean(axis=0))),
            np.sqrt(sample_trace(misses)[0] / members),
        ),
        "rms_error": (rms, squares.std() / (2 * rms * np.sqrt(members))),
    }
