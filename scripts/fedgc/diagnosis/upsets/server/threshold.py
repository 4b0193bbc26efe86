"""The score above which a row alarms, from the held-out normal rows alone."""

from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Vector

HIGHEST_RATE = 0.2
_MOST_KEPT = 2000
# Alarms come in bursts, and a rate should rest on a few of those.
_FEWEST_ALARM_ROWS = 5


@dataclass(frozen=True)
class NormalTail:
    """The upper tail of the plant's score: `levels[i]` was passed by `above[i]` of `rows` rows."""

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


def rate_warnings(tail: NormalTail, rate: float) -> list[str]:
    if tail.rows * rate >= _FEWEST_ALARM_ROWS:
        return []
    return [
        f"{tail.rows:,} usable normal rows are too few to promise false alarms on only "
        f"{100 * rate:.3g}% of rows, so expect more. That rate needs about "
        f"{_FEWEST_ALARM_ROWS / rate:,.0f} rows: fit on more, or raise false_alarms."
    ]
