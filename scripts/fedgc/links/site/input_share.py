"""How much of a process the inputs alone explain. What little they leave may be only misfit."""

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.core.lagged_moments import block_edges

_FOLDS = 5
_MOST_ROWS = 4000
_RIDGE = 1e-4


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
