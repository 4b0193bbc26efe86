"""Estimates with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from fedgc.core.arrays import Matrix, Vector


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def over(self, unit: float) -> "Estimate":
        return Estimate(self.value / unit, self.low / unit, self.high / unit)

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def mean_estimate(values: Vector) -> Estimate:
    """The mean, with Student's interval."""
    return _student(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values))


def crossed_error(risks: Matrix) -> Estimate:
    """The generalisation error from ``risks[i, j]``, the risk on record j of training on record i.

    Every record is the fresh data of all the others, so its own difficulty cancels. The interval
    is a jackknife over records.
    """
    count, own = len(risks), np.diag(risks)
    fresh = risks.sum() - own.sum()
    fresh_without = fresh - (risks.sum(axis=0) + risks.sum(axis=1) - 2 * own)
    without = (fresh_without / (count - 2) - (own.sum() - own)) / (count - 1)
    error = fresh / (count * (count - 1)) - own.mean()
    return _student(error, np.sqrt((count - 1) * without.var()), count)


def _student(value: float, standard_error: float, count: int) -> Estimate:
    margin = stdtrit(count - 1, 0.975) * standard_error
    return Estimate(float(value), float(value - margin), float(value + margin))
