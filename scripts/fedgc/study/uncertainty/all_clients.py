"""All of a data set's clients together, for the studies that span them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedgc.study.identification.model import Model
from fedgc.study.training.problem import ClientProblem, Rates
from fedgc.study.training.rates import check_bounded, chosen_rates, stable_rates
from fedgc.study.uncertainty.propagation import propagate
from fedgc.study.uncertainty.sources import Variances


@dataclass(frozen=True)
class Study:
    """A data set's clients, in the order of the model's processes, and the levels of its sweeps."""

    model: Model
    problems: list[ClientProblem]
    rates: list[Rates]
    levels: list[float]
    baseline: float

    @property
    def rounds(self) -> int:
        return len(self.problems[0].rounds)

    def variances(self, sweep: str, level: float) -> Variances:
        return replace(Variances(self.baseline, self.baseline, self.baseline), **{sweep: level})


def study_of(
    model: Model,
    problems: list[ClientProblem],
    training: Mapping[str, Any],
    uncertainty: Mapping[str, Any],
) -> Study:
    """With the rates of the `training` options. Rates that diverge are an error."""
    levels, baseline = sorted(uncertainty["levels"]), uncertainty["baseline"]
    noisiest, rates = Variances(max(baseline, *levels), baseline, baseline), []
    for problem in problems:
        stable = stable_rates(problem, noisiest.data_noise)
        rates.append(chosen_rates(training, stable))
        if rates[-1] != stable:
            with np.errstate(invalid="ignore", over="ignore"):
                end = propagate(problem, rates[-1], noisiest, np.array([len(problem.rounds)]))
            check_bounded([end.theta_variance, end.A_hat_variance], rates[-1], stable)
    return Study(model, problems, rates, levels, baseline)
