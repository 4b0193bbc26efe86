"""How one reading answers a step in another, with its 95% band."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.codec import require
from fedgc.core.compiled import compiled
from fedgc.core.regression import LagWindow, affordable_lags, windows_in
from fedgc.links.site.own_past import window_ends_up_to
from fedgc.links.tags.armax import Regression

# A reading that is held still, and the first lag at which it may act.
Held = tuple[Vector, int]

# As in the site's own filter. A short record gets fewer lags and drivers, or it would fit noise.
_LONGEST_MEMORY = 48
_ROWS_PER_LAG = 24
_ROWS_PER_REGRESSOR = 8
# A narrow search is quick, and moves on if its best delay lies at an edge.
_DELAY_MARGIN, _MOST_MOVES = 4, 3
# A tag that integrates never settles, and far out its response is only extrapolation.
_LONGEST_RESPONSE = 500
# Ten of them lie beyond each edge of the 95% band.
_DRAWS = 400
# As a share of the peak, within the 2-5% that is customary for a settling time.
_SETTLED = 0.03
# The share of the band's width by which a gain may fall short of the peak.
_UNNOTICED = 0.02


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


def step_response(
    source: Vector, target: Vector, others: Sequence[Held], depth: Indices, lag: int
) -> StepResponse | None:
    """The response, which starts near `lag`. There is none if too few rows reach that far back."""
    clock = np.ones(len(target)), np.arange(len(target)) / len(target)
    sums = np.cumsum(np.pad([source, target, *clock, *(x for x, _ in others)], [(0, 0), (1, 0)]), 1)
    model = None
    for _ in range(_MOST_MOVES):
        delays = range(max(lag - _DELAY_MARGIN, 1), lag + _DELAY_MARGIN + 1)
        if not (room := _regression(sums, [first for _, first in others], depth, delays[-1])):
            break
        regression, model = room, room.chosen(delays)
        if (lag := model.delay) == 1 or lag in delays[1:-1]:
            break
    if model is None:
        return None
    slopes, covariance = regression.estimate(model)
    variances, directions = np.linalg.eigh(covariance)
    # Of exactly unit covariance, or the one seed's luck would narrow every band alike.
    shocks = np.linalg.qr(np.random.default_rng(0).standard_normal((_DRAWS // 2, len(slopes)))).Q
    shocks = np.vstack([shocks, -shocks]) * np.sqrt(len(shocks))
    draws = np.vstack([slopes, slopes + shocks * np.sqrt(np.abs(variances)) @ directions.T])
    own, driving = np.hsplit(draws, [len(model.own)])
    length = min(_LONGEST_RESPONSE, len(regression.rows) // 10) + lag
    responses = _simulated(driving @ _taps(model.driving), own @ _taps(model.own), length)
    return _with_peak(lag, np.vstack([responses[0], np.quantile(responses[1:], [0.025, 0.975], 0)]))


def _regression(sums: Matrix, firsts: list[int], depth: Indices, longest: int) -> Regression | None:
    reach = max([longest, *firsts]) - 1
    if np.count_nonzero(depth > reach) < _ROWS_PER_LAG:
        return None
    memory = affordable_lags(np.maximum(depth - reach, 0), _LONGEST_MEMORY, _ROWS_PER_LAG)
    rows, ends = np.flatnonzero(depth >= reach + memory), window_ends_up_to(memory)
    firsts = firsts[: len(rows) // (4 * _ROWS_PER_REGRESSOR * len(ends))]
    given = [
        window for i, first in enumerate(firsts, 4) for window in windows_in(i, ends, first - 1)
    ]
    return Regression(sums, rows, ends, [*given, (2, 0, 0), (3, 0, 0)])


def _taps(windows: list[LagWindow]) -> Matrix:
    """(windows, lags): each lag window's weights on the lags from 1 on."""
    _, near, far = np.transpose(windows)[..., None]
    lags = np.arange(1, far.max() + 1)
    return 1.0 * ((near <= lags) & (lags <= far))


@compiled
def _simulated(of_source: Matrix, of_target: Matrix, length: int) -> Matrix:
    """(draws, samples). An unstable draw is capped, to stay finite."""
    responses = np.zeros((len(of_source), length + 1))
    for draw in range(len(responses)):
        drive = 0.0
        for t in range(1, length + 1):
            if t <= of_source.shape[1]:
                drive += of_source[draw, t - 1]
            total = drive
            for lag in range(min(t, of_target.shape[1])):
                total += of_target[draw, lag] * responses[draw, t - 1 - lag]
            responses[draw, t] = min(max(total, -1e12), 1e12)
    return responses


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
    if peak >= shown:
        # A response that only creeps on has peaked once the rest is lost in the band.
        rest = np.abs(estimate[shown - 1 :] - estimate[peak])
        peak = shown - 1 + int(np.argmax(rest <= _UNNOTICED * (high - low)[peak]))
    return StepResponse(delay, peak, band[:, : max(shown, peak + 1)])
