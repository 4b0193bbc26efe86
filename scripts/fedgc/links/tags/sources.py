"""Which of a source's sensors drives a target sensor, judged on the readings themselves.

A sensor's surprise also reaches its neighbours, so messages alone may name one of those.
"""

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.lagged_moments import affordable_lags, box_moments, boxes_in, residual_weights
from fedgc.links.site.own_past import box_ends_up_to

_MOST_NEIGHBOURS = 12
_MOST_RIVALS = 8
_LAG_MARGIN = 4
_ROWS_PER_REGRESSOR = 8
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
    lag: int,
    target: Vector,
    neighbours: Matrix,
    taken: list[Vector],
    depth: Indices,
) -> tuple[int, int] | None:
    """The sensor like the `named` one, and the lag near `lag`, that best predict `target`.

    The target's own process, `neighbours`, and the sources already `taken` are conditioned on.
    There is no answer if they leave nothing to explain.
    """
    lags = affordable_lags(depth, lag + _LAG_MARGIN, _ROWS_PER_REGRESSOR)
    ends, rows = box_ends_up_to(lags), int(np.count_nonzero(depth >= lags))
    room = min(max(rows // (_ROWS_PER_REGRESSOR * len(ends)), 1), _MOST_NEIGHBOURS)
    known = np.column_stack([neighbours[:, closest(neighbours, target, room)], *taken])
    rivals, width = closest(sources, sources[:, named], _MOST_RIVALS), known.shape[1]
    tried = [(i, k) for i in range(len(rivals)) for k in range(max(lag - _LAG_MARGIN, 1), lags + 1)]
    if not tried:
        return named, lag
    values = np.column_stack([known, sources[:, rivals], np.ones(len(target)), target])
    given = [box for column in range(width) for box in boxes_in(column, ends)]
    given.append((values.shape[1] - 2, 0, 0))
    boxes = [*given, *((width + i, k, k) for i, k in tried), (values.shape[1] - 1, 0, 0)]
    moments = box_moments(values, depth, boxes)
    weights = residual_weights(moments, len(given))
    left = weights.T @ moments @ weights + 1e-12 * np.eye(len(tried) + 1)
    evidence = rows * left[-1, :-1] ** 2 / (np.diag(left)[:-1] * left[-1, -1])
    rival, lag = tried[int(evidence.argmax())]
    return (int(rivals[rival]), lag) if evidence.max() > _ENOUGH_EVIDENCE else None
