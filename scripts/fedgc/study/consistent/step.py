"""The whole step: from rows and a model to the table of convergence.csv and its warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Mask, Matrix, rows_with_a_past
from fedgc.core.messages import FedGCError
from fedgc.study.consistent.benchmark import Benchmark, convergence_rows
from fedgc.study.consistent.client import SentStates, instant_states
from fedgc.study.consistent.regions import RowFit, unbiased_blocks
from fedgc.study.consistent.server import fit_row, unexplained_memory
from fedgc.study.identification.model import Model
from fedgc.study.training.problem import log_spaced_rounds

_CHECKPOINTS = 60
# With fewer, the fit is all but exact, and its residuals say nothing of its error.
_ROUNDS_PER_STATE = 3
# No real plant is exactly of first order, so a little memory gets no warning.
_NOTABLE_MEMORY = 0.05
_UNRESOLVED = (
    "Some states do not stand above their noise, so the consistent step has no confidence region. "
    "It needs more rounds, fewer states (identification.order), or less privacy noise."
)
# It names no process, so that a run shows it once: on a real plant it holds for nearly all.
_MORE_MEMORY = (
    "The plant has more memory than the consistent step's model, so take that step's estimates "
    "and bands as rough, and read the links from edges.csv."
)


@dataclass(frozen=True)
class Course:
    """One process's row of A after each number of `rounds`. See `unbiased_blocks`."""

    rounds: Indices
    fits: list[RowFit]
    unbiased: Mask
    warnings: list[str]

    def to_arrays(self) -> dict[str, Any]:
        by_source = zip(*(fit.covariances for fit in self.fits), strict=True)
        return {
            "rounds": self.rounds,
            "A": [fit.A for fit in self.fits],
            **{f"covariance_{n}": covariances for n, covariances in enumerate(by_source)},
            "resolved": [fit.resolved for fit in self.fits],
            "unbiased": self.unbiased,
            "warnings": np.array(self.warnings, dtype=str),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        by_source = [arrays[f"covariance_{n}"] for n in range(len(arrays["unbiased"]))]
        fits = [
            RowFit(A, covariances, resolved)
            for A, resolved, *covariances in zip(
                arrays["A"], arrays["resolved"], *by_source, strict=True
            )
        ]
        return cls(arrays["rounds"], fits, arrays["unbiased"], arrays["warnings"].tolist())


def convergence(
    model: Model,
    values: Matrix,
    segment: Indices,
    max_rounds: int | None = None,
    inputs: Matrix | None = None,
    benchmark: Benchmark | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The table and its warnings, with errors against the model's own A unless told otherwise.

    Parameters
    ----------
    values : (rows, sensors), in the model's units
    segment : the number of each row's unbroken stretch
    inputs : (rows, states), what the clients know to have been added to their states
    """
    sent, rounds = instant_states(model, values), rows_with_a_past(segment)[:max_rounds]
    courses = [fit_process(model, m, sent, rounds, inputs) for m in range(len(model.processes))]
    table = convergence_table(model, benchmark or Benchmark("reference", model.A), courses)
    return table, list(dict.fromkeys(line for course in courses for line in course.warnings))


def fit_process(
    model: Model, process: int, sent: SentStates, rounds: Indices, inputs: Matrix | None = None
) -> Course:
    """The server's work on one row of A. `rounds` has the row t of each round."""
    if not len(rounds):
        raise FedGCError("No two released rows follow each other. Raise training.max_rounds.")
    own = model.states[process]
    targets = sent.states[:, own] if inputs is None else sent.states[:, own] - inputs[:, own]
    checkpoints = log_spaced_rounds(len(rounds), _CHECKPOINTS)
    checkpoints = checkpoints[checkpoints >= min(_ROUNDS_PER_STATE * len(model.A), len(rounds))]
    fits = fit_row(targets, sent, model.states, rounds, checkpoints)
    warnings = []
    # Every row has the same regressors, so the first process speaks for all.
    if not sent.identified.all() and process == 0:
        warnings.append(_too_few_sensors(model, sent.identified))
    if not fits[-1].resolved and process == 0:
        warnings.append(_UNRESOLVED)
    if unexplained_memory(targets, sent.states, fits[-1].A, rounds) > _NOTABLE_MEMORY:
        warnings.append(_MORE_MEMORY)
    unbiased = unbiased_blocks(fits[-1], model.states, sent.identified, process)
    return Course(checkpoints, fits, unbiased, warnings)


def convergence_table(
    model: Model, benchmark: Benchmark, courses: Sequence[Course]
) -> pd.DataFrame:
    """From the course of every process, in the model's order."""
    rows = [
        row
        for m, course in enumerate(courses)
        for row in convergence_rows(
            model, benchmark, m, course.rounds, course.fits, course.unbiased
        )
    ]
    return pd.DataFrame(rows).astype({"covered": "boolean"})


def _too_few_sensors(model: Model, identified: Mask) -> str:
    named = ", ".join(
        f"{model.processes[m]} (sensors: {model.sensor_dims[m]}, states: {model.state_dims[m]})"
        for m in np.flatnonzero(~identified).tolist()
    )
    return (
        f"The sensors' noise cannot be told from the states in {named}. So the consistent step may "
        "be biased, and gives no band and no p-value, for links from or into such a process, and "
        "into any that it drives. One state needs 3 sensors that all follow it, and two need 5."
    )
