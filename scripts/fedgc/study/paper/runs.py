"""What a figure, table or claim says of the run behind it, and whether that has converged."""

import numpy as np
import pandas as pd

from fedgc.study.paper.claims import SAME, factor
from fedgc.study.training.descent import train
from fedgc.study.training.problem import reference_row
from fedgc.study.uncertainty.all_clients import Study
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Variances

RUN_COLUMNS = ["data", "setting", "converged"]


def run_of(study: Study, data: str, setting: str) -> dict[str, str]:
    converged = "yes" if has_converged(study) else "no"
    return {"data": data, "setting": setting, "converged": converged}


def run_behind(curves: pd.DataFrame) -> dict[str, str]:
    return {column: str(curves[column].iloc[0]) for column in RUN_COLUMNS}


def has_converged(study: Study) -> bool:
    """Whether the run forgets its start: the lowest and highest priors end at the same traces."""

    def last_traces(prior: float) -> pd.Series:
        variances, last = Variances(study.baseline, prior, prior), np.array([study.rounds])
        ends = [
            propagate(problem, rates, variances, last)
            for problem, rates in zip(study.problems, study.rates, strict=True)
        ]
        return pd.Series(
            [v.sum() for end in ends for v in (end.theta_variance, end.A_hat_variance)]
        )

    return factor(last_traces(min(study.levels)), last_traces(max(study.levels))) <= SAME


def link_error(study: Study) -> float:
    """How far the last Â₂₁ of two clients is from the true block, relative to that block."""
    estimate = train(study.problems[1], study.rates[1], np.array([study.rounds])).A_hat[-1]
    truth = reference_row(study.model, 1)
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


def run_in_words(run: dict[str, str]) -> str:
    warning = "" if run["converged"] == "yes" else " The run has not converged."
    return f"Data: {run['data']}. Setting: {run['setting']}.{warning}"
