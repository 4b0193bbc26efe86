"""Whether a link's factor differs between two periods, named or sought."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from fedgc.core.arrays import Matrix
from fedgc.core.regression import BLOCKS_T
from fedgc.diagnosis.changes.effect import BlockEffect

# No plant holds still. A factor must move by more than this share of its larger value.
_MARGIN = 0.15
# Splits nearer an end rest on too few blocks, and trying them would raise every p-value.
_SHORTEST_SHARE = 0.08
# A cut link's factor is never exactly 0. This share only picks the word for a change.
_GONE = 0.25
# A change itself looks like memory in the misfits, and uncapped it would hide behind that.
_MOST_MEMORY = 0.6


@dataclass(frozen=True)
class Comparison:
    """`inflation` is by how much the blocks scatter more than independent rows would."""

    before: slice
    after: slice
    kind: str
    p_value: float
    strengths: tuple[float, float]
    inflation: float


def compare(effect: BlockEffect, before: slice, after: slice, searched: bool = False) -> Comparison:
    (first, first_variance), (second, second_variance) = map(effect.factor, (before, after))
    inflation, freedom = _inflation(effect, before, after)
    excess = abs(second - first) - _MARGIN * max(abs(first), abs(second))
    # The margin takes its share of the larger factor's error too.
    variances = sorted([(abs(first), first_variance), (abs(second), second_variance)])
    error = np.sqrt(inflation * (variances[0][1] + (1 - _MARGIN) ** 2 * variances[1][1]))
    z = float(-ndtri(max(stdtr(freedom, -max(excess, 0) / error), 1e-300)))
    p_value = 2 * ndtr(-z)
    if searched:
        # Miller and Siegmund's tail of the largest such statistic over all splits.
        span = 2 * np.log((1 - _SHORTEST_SHARE) / _SHORTEST_SHARE)
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        p_value = density * ((z - 1 / z) * span + 4 / z) if z > 1 else 1
    kind = "stronger" if abs(second) > abs(first) else "weaker"
    if min(abs(first), abs(second)) < _GONE * max(abs(first), abs(second)):
        kind = "appeared" if kind == "stronger" else "vanished"
    elif first * second < 0:
        kind = "reversed"
    one, other = (
        float(effect.strengths(x, np.array([effect.factor(x)[0]]))[0]) for x in (before, after)
    )
    return Comparison(before, after, kind, float(min(p_value, 1)), (one, other), inflation)


def likeliest_change(effect: BlockEffect) -> Comparison:
    """The split of the record at which the two factors differ most surely."""
    blocks = len(effect.rows)
    shortest = max(round(_SHORTEST_SHARE * blocks), 1)
    splits = [(slice(0, k), slice(k, blocks)) for k in range(shortest, blocks - shortest + 1)]
    sums = np.cumsum([effect.scores, effect.variances, effect.sizes], axis=1)
    before = sums[:, [first.stop - 1 for first, _ in splits]]
    score, variance, size = np.stack([before, sums[:, -1:] - before], axis=1)
    size = np.maximum(size, effect.sizes.min())
    scores = np.diff(score / size, axis=0)[0] ** 2 / np.sum(variance / size**2, axis=0)
    surest = compare(effect, *splits[int(scores.argmax())], searched=True)
    # A faint change is placed better by the middle of its likelihood than by the very top.
    likelihood = np.exp((scores - scores.max()) / (2 * surest.inflation))
    middle = splits[round(np.average(range(len(splits)), weights=likelihood))]
    return replace(compare(effect, *middle), p_value=surest.p_value)


def strength_by_period(effect: BlockEffect, edges: list[int], inflation: float) -> Matrix:
    """(periods, 3): the strength and its 95% band, between the blocks at `edges`."""
    rows = []
    for blocks in (slice(*ends) for ends in pairwise(edges)):
        factor, variance = effect.factor(blocks)
        factors = abs(factor) + BLOCKS_T * np.sqrt(inflation * variance) * np.array([0, -1, 1])
        rows.append(effect.strengths(blocks, np.maximum(factors, 0)))
    return np.array(rows)


def _inflation(effect: BlockEffect, *periods: slice) -> tuple[float, float]:
    """The long-run variance of the blocks' standardised misfits, and its degrees of freedom."""
    misfits = np.concatenate(
        [
            (effect.scores[blocks] - effect.factor(blocks)[0] * effect.sizes[blocks])
            / np.sqrt(effect.variances[blocks])
            for blocks in periods
        ]
    )
    freedom, squares = max(len(misfits) - len(periods), 1), misfits @ misfits
    memory = np.clip(misfits[1:] @ misfits[:-1] / (squares + 1e-12), 0, _MOST_MEMORY)
    return float(max(squares / freedom * (1 + memory) / (1 - memory), 1)), freedom
