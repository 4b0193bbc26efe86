"""A FedGC client's error against samples and rounds, and its terms against λ, over many records."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.messages import progress
from fedgc.federated.train import ClientProblem, Rates
from fedgc.study.holdout.gaussian import (
    Gaussian,
    Risk,
    empirical_risk,
    expected_risks,
    gibbs_measure,
    relative_entropies,
)
from fedgc.study.holdout.intervals import crossed_error
from fedgc.study.holdout.splits import FEWEST_SAMPLES, Blocking, spaced_windows
from fedgc.study.holdout.trained import alone, check_converged, trained_measure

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
