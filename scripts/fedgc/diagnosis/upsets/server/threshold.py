"""The score above which a row alarms, from the held-out normal rows alone."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fedgc.core.arrays import Indices, Vector
from fedgc.diagnosis.upsets.evidence import STEADY_TAIL
from fedgc.settings import HIGHEST_RATE

# The model keeps ranks even on a log axis: all of the far tail, in a size that does not grow.
_MOST_KEPT = 2000
# The rate of false alarms for which the sites' limits are made.
_USUAL_RATE = 0.005
# However wild the steady processes' normal rows were, their threshold rises no further than this.
_MOST_RAISED = 1.5
# Up to this many steady processes, their held-out rows alone kept the rate in simulations.
_FEW_PROCESSES = 5
# Alarms come in bursts, and a rate should rest on a few of those.
_FEWEST_ALARM_ROWS = 5


@dataclass(frozen=True)
class NormalTail:
    """The upper tail of a score: `levels[i]` was passed by `above[i]` of `rows` rows."""

    rows: int
    above: Indices
    levels: Vector


def normal_tail(score: Vector) -> NormalTail:
    ranks = np.geomspace(1, HIGHEST_RATE * len(score) + 1, _MOST_KEPT).astype(np.int64)
    above = np.unique(ranks) - 1
    return NormalTail(len(score), above, np.append(np.sort(score)[::-1], 0.0)[above])


def threshold(tail: NormalTail, rate: float) -> float:
    """The conformal quantile: a further normal row passes it with a chance of at most `rate`."""
    allowed = max(int(rate * (tail.rows + 1)) - 1, 0)
    return max(float(tail.levels[np.searchsorted(tail.above, allowed, side="right") - 1]), 0.1)


def nominal_threshold(rate: float) -> float:
    """An unsteady process's rows promise no rate, so this moves as a normal variable's quantile."""
    return float(ndtri(rate / 2) / ndtri(_USUAL_RATE / 2))


def steady_threshold(tail: NormalTail, rate: float, processes: int) -> float:
    """Each site has scaled its limits to its own highest rows, so those understate its far tail.

    Among many processes, each one's share of the rate lies out there. A normal tail stands in.
    """
    least = ndtri(rate / processes / 2) / ndtri(STEADY_TAIL / 2) * (processes > _FEW_PROCESSES)
    return min(max(threshold(tail, rate), float(least)), _MOST_RAISED * nominal_threshold(rate))


def rate_warnings(rows: int, rate: float) -> list[str]:
    if rows * rate >= _FEWEST_ALARM_ROWS:
        return []
    return [
        f"{rows:,} usable normal rows are too few to promise false alarms on only "
        f"{100 * rate:.3g}% of rows, so expect more. That rate needs about "
        f"{_FEWEST_ALARM_ROWS / rate:,.0f} rows: fit on more, or raise false_alarms."
    ]
