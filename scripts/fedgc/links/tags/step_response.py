"""How one reading answers a step in another, by an ARX model whose orders the data choose."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgc.core.archives import require
from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.lagged_moments import (
    NEGLIGIBLE,
    Box,
    affordable_lags,
    box_moments,
    boxes_in,
    regress,
    residual_weights,
)
from fedgc.links.site.own_past import box_ends_up_to

_LONGEST_MEMORY = 48
_ROWS_PER_LAG = 24
_ROWS_PER_REGRESSOR = 8
_EARLIER_ONSETS = 3
# What a regressor must gain, in χ² units. The delay must be sure; the shape may have one to spare.
_PRICE_OF_DELAY, _PRICE_OF_SHAPE = 8.0, 3.0
_LONGEST_RESPONSE = 500
_DRAWS = 400
_SETTLED = 0.03


@dataclass(frozen=True)
class StepResponse:
    """`band` is (3, samples): the estimate and its 95% interval, from the step's own sample on."""

    delay: int
    peak: int
    band: Matrix

    def __post_init__(self) -> None:
        is_band = self.band.ndim == 2 and len(self.band) == 3
        require(is_band and 0 <= self.peak < self.band.shape[1], "a step response is misshapen")

    @property
    def gain(self) -> Vector:
        return self.band[:, self.peak]


class _Fit(NamedTuple):
    delay: int
    taps: Matrix
    variance: float

    def cost(self, rows: int, price: float) -> float:
        return rows * math.log(self.variance) + price * len(self.taps)


def step_response(
    source: Vector, target: Vector, others: Matrix, depth: Indices, lag: int
) -> StepResponse | None:
    """The response, which starts near `lag`, with the readings in `others` held still."""
    lags = affordable_lags(depth, lag + _LONGEST_MEMORY, _ROWS_PER_LAG)
    if lags < lag:
        return None
    rows, ends = int(np.count_nonzero(depth >= lags)), box_ends_up_to(min(lags, _LONGEST_MEMORY))
    others = others[:, : rows // (4 * _ROWS_PER_REGRESSOR * len(ends))]
    clock = np.ones(len(target)), np.arange(len(target)) / len(target)
    values = np.column_stack([source, target, *clock, others])
    given = [box for column in range(4, values.shape[1]) for box in boxes_in(column, ends)]
    given += [(2, 0, 0), (3, 0, 0)]
    single = [(column, k, k) for column in (0, 1) for k in range(1, lags + 1)]
    moments = box_moments(values, depth, [*given, *single, (1, 0, 0)])
    weights = residual_weights(moments, len(given))
    moments = weights.T @ moments @ weights

    own = _taps(boxes_in(1, ends), lags)
    fits = []
    for delay in range(max(lag - _EARLIER_ONSETS, 1), lag + 1):
        driving = _taps(boxes_in(0, ends, delay - 1), lags)
        for order in range(1, len(own) + 1):
            # One Cholesky factor holds the fits on the first one, two, ... of the source's boxes.
            taps = np.vstack([own[:order], driving])
            lower = np.linalg.cholesky(taps @ moments @ taps.T + NEGLIGIBLE * np.eye(len(taps)))
            explained = np.cumsum(np.linalg.solve(lower, taps @ moments[-1]) ** 2)
            left = np.maximum(moments[-1, -1] - explained, NEGLIGIBLE)
            fits += [_Fit(delay, taps[: i + 1], left[i]) for i in range(order, len(taps))]
    delay = min(fits, key=lambda fit: fit.cost(rows, _PRICE_OF_DELAY)).delay
    fits = [fit for fit in fits if fit.delay == delay]
    _, taps, variance = min(fits, key=lambda fit: fit.cost(rows, _PRICE_OF_SHAPE))
    slopes = regress(taps @ moments @ taps.T, taps @ moments[-1])
    precisions, directions = np.linalg.eigh(taps @ moments @ taps.T)
    root = directions * np.sqrt(variance / (rows - len(given)) / np.maximum(precisions, NEGLIGIBLE))
    shocks = np.random.default_rng(0).standard_normal((_DRAWS, len(slopes)))
    draws = np.vstack([slopes, slopes + shocks @ root.T]) @ taps
    responses = _simulated(
        draws[:, :lags], draws[:, lags:-1], min(_LONGEST_RESPONSE, rows // 10) + lag
    )
    return _with_peak(
        delay, np.vstack([responses[0], np.quantile(responses[1:], [0.025, 0.975], 0)])
    )


def _taps(boxes: list[Box], lags: int) -> Matrix:
    """Weights on the source's single lags, the target's, and the target's present."""
    taps = np.zeros((len(boxes), 2 * lags + 1))
    for tap, (column, near, far) in zip(taps, boxes, strict=True):
        tap[column * lags + near - 1 : column * lags + min(far, lags)] = 1
    return taps[taps.any(axis=1)]


def _simulated(of_source: Matrix, of_target: Matrix, length: int) -> Matrix:
    lags = of_target.shape[1]
    drive, responses = np.cumsum(of_source, axis=1), np.zeros((len(of_source), lags + length + 1))
    for t in range(1, length + 1):
        own = np.einsum("dk,dk->d", responses[:, t : t + lags], of_target[:, ::-1])
        responses[:, lags + t] = np.clip(own + drive[:, min(t, lags) - 1], -1e12, 1e12)
    return responses[:, lags:]


def _with_peak(delay: int, band: Matrix) -> StepResponse:
    """The peak of the surest swing: a controlled tag's tail is all noise, however large."""
    estimate, low, high = band
    at_least, swing = np.maximum(low, -high), np.cumsum(np.diff(np.sign(estimate), prepend=0) != 0)
    merit = np.abs(estimate) / (high - low + 1e-300)
    if at_least.max() > 0:
        merit = np.abs(estimate) * (at_least > 0) * (swing == swing[at_least.argmax()])
    peak = int(merit.argmax())
    size = abs(estimate[peak])
    moving = np.flatnonzero(np.abs(estimate - estimate[-1]) > _SETTLED * size)
    reached = int(np.argmax(np.abs(estimate) >= (1 - _SETTLED) * size))
    shown = int(1.3 * max(moving.max(initial=0), reached, delay)) + 5
    # A response that only creeps on after that has, for all purposes, peaked.
    return StepResponse(delay, min(peak, shown - 1), band[:, :shown])
