"""Whether the inputs act on a process at all, and whether they explain nearly all of it."""

import numpy as np
from scipy.special import chdtrc

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.regression import (
    NEGLIGIBLE,
    affordable_lags,
    block_edges,
    residual_weights,
    window_moments,
    windows_in,
)
from fedgc.links.site.own_past import one_ahead, window_ends_up_to

# Long stretches are held out, since a slow input would fit any slow sensor on the rows it saw.
_FOLDS = 5
# The share only decides a warning, so a sample of the rows will do.
_MOST_ROWS = 4000
# A slow input's means over neighbouring lags are nearly the same.
_RIDGE = 1e-4
# As far back as the site's own filter looks for the inputs' effect.
_LONGEST_LAG, _ROWS_PER_LAG = 48, 24
# Strict, since one site that takes its inputs to act puts the whole plant on innovations.
_IDLE_LEVEL = 0.001


def are_idle(inputs: Matrix, states: Matrix, depth: Indices) -> bool:
    """Whether the inputs add nothing to the states' own past, by a likelihood-ratio test."""
    lags, order = affordable_lags(depth, _LONGEST_LAG, _ROWS_PER_LAG), states.shape[1]
    values = np.column_stack([states, one_ahead(inputs), np.ones(len(depth))])
    past = [
        window
        for i in range(values.shape[1] - 1)
        for window in windows_in(i, window_ends_up_to(lags))
    ]
    own = [(values.shape[1] - 1, 0, 0), *(window for window in past if window[0] < order)]
    windows = [own[0], *past, *((i, 0, 0) for i in range(order))]
    if (free := np.count_nonzero(depth >= lags) - len(windows)) < len(windows):
        return False
    moments, spreads = window_moments(values, depth, windows), []
    for regressors in (len(own), 1 + len(past)):
        errors = residual_weights(moments, regressors)[:, -order:]
        spreads.append(
            np.linalg.slogdet(errors.T @ moments @ errors + NEGLIGIBLE * np.eye(order))[1]
        )
    return bool(
        chdtrc((1 + len(past) - len(own)) * order, free * -np.diff(spreads)[0]) > _IDLE_LEVEL
    )


def input_share(sensors: Matrix, inputs: Matrix) -> float:
    """The mean share of the standardised sensors' variance, on stretches that were held out.

    The inputs enter as means over lags that double up to a quarter of the record, since a store
    such as a pond remembers long.
    """
    if not (inputs.size and sensors.size and len(sensors) >= _FOLDS):
        return 0.0
    rows = np.arange(0, len(sensors), 1 + len(sensors) // _MOST_ROWS)
    ends = np.append(0, 2 ** np.arange(int(np.log2(len(sensors) / 4)) + 1))
    sums = np.cumsum(np.pad(inputs, [(1, 0), (0, 0)]), axis=0)
    windows = -np.diff(sums[np.maximum(rows[:, None] + 1 - ends, 0)], axis=1)
    means = (windows / np.diff(ends)[:, None]).reshape(len(rows), -1)
    design, readings = np.column_stack([means, np.ones(len(rows))]), sensors[rows]
    gram = design.T @ design + _RIDGE * len(rows) * np.eye(design.shape[1])
    cross, left = design.T @ readings, np.zeros(sensors.shape[1])
    folds = block_edges(len(rows), _FOLDS)[1:-1]
    for x, y in zip(np.split(design, folds), np.split(readings, folds), strict=True):
        left += np.sum((y - x @ np.linalg.solve(gram - x.T @ x, cross - x.T @ y)) ** 2, axis=0)
    return float(np.mean(np.maximum(1 - left / len(rows), 0)))
