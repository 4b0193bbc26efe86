"""Which of a source's sensors drives a target sensor, judged on the readings themselves.

A sensor's innovation also reaches its neighbours, so messages alone may name one of those.
"""

from collections.abc import Sequence

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.regression import affordable_lags, residual_weights, window_moments, windows_in
from fedgc.links.site.own_past import window_ends_up_to
from fedgc.links.tags.step_response import Held

# Only the closest sensors can be mistaken for each other, and the fit is made for every pair.
_MOST_NEIGHBOURS = 12
_MOST_RIVALS = 8
# In lags. With much less, the target's own memory would be put down to a source.
_OWN_PAST = 16
# Fewer would let the given readings fit the target by chance.
_ROWS_PER_REGRESSOR = 8
# A χ² with a p-value of about 1e-4, since it is the best of many sensors and delays.
_ENOUGH_EVIDENCE = 15


def closest(values: Matrix, reading: Vector, most: int) -> Indices:
    """The columns whose changes from row to row go most with a reading's."""
    stride = 1 + len(values) // 20_000
    steps, own = (x[1::stride] - x[:-1:stride] for x in (values, reading))
    likeness = np.abs(own @ steps) / (np.linalg.norm(steps, axis=0) + 1e-12)
    return np.argsort(-likeness, kind="stable")[:most]


def true_source(
    sources: Matrix,
    named: int,
    delays: range,
    target: Vector,
    neighbours: Matrix,
    others: Sequence[Held],
    depth: Indices,
) -> tuple[int, int] | None:
    """The sensor like the `named` one, and the one of the `delays`, that best predict `target`.

    The target's own process, `neighbours`, and its `others` drivers are conditioned on. There is
    no answer if they leave nothing to explain.
    """
    # Each reading is moved up to its first lag, so that a long delay needs no long window.
    depth = np.maximum(depth + 1 - max([delays[0], *(first for _, first in others)]), 0)
    if np.count_nonzero(depth) < _ROWS_PER_REGRESSOR * len(delays):
        return None
    lags = affordable_lags(depth, max(len(delays), min(delays[-1], _OWN_PAST)), _ROWS_PER_REGRESSOR)
    ends, rows = window_ends_up_to(lags), int(np.count_nonzero(depth >= lags))
    room = min(max(rows // (_ROWS_PER_REGRESSOR * len(ends)), 1), _MOST_NEIGHBOURS)
    moved = [np.roll(reading, first - 1) for reading, first in others[:room]]
    known = np.column_stack([neighbours[:, closest(neighbours, target, room)], *moved])
    rivals, width = closest(sources, sources[:, named], _MOST_RIVALS), known.shape[1]
    tried = [(i, k) for i in range(len(rivals)) for k in range(1, min(len(delays), lags) + 1)]
    candidates = np.roll(sources[:, rivals], delays[0] - 1, axis=0)
    values = np.column_stack([known, candidates, np.ones(len(target)), target])
    given = [window for column in range(width) for window in windows_in(column, ends)]
    given.append((values.shape[1] - 2, 0, 0))
    windows = [*given, *((width + i, k, k) for i, k in tried), (values.shape[1] - 1, 0, 0)]
    moments = window_moments(values, depth, windows)
    weights = residual_weights(moments, len(given))
    left = weights.T @ moments @ weights + 1e-12 * np.eye(len(tried) + 1)
    evidence = rows * left[-1, :-1] ** 2 / (np.diag(left)[:-1] * left[-1, -1])
    rival, lag = tried[int(evidence.argmax())]
    return (int(rivals[rival]), delays[lag - 1]) if evidence.max() > _ENOUGH_EVIDENCE else None
