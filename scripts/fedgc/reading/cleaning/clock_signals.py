"""Recognising a column that is computed from the clock: a ramp, a sine or a repeating wave."""

import numpy as np

from fedgc.core.arrays import Indices, Vector

_SCREENED_ROWS = 200
_FEWEST_CYCLES = 3
_PERIODS_TRIED = 20


class SignalFinder:
    """Tests the columns of one record, whose rows have these segment numbers."""

    def __init__(self, segment: Indices) -> None:
        self.segment = segment
        lengths = np.bincount(segment)
        start = int(lengths[: lengths.argmax()].sum())
        self.longest = slice(start, start + lengths.max())
        # A slow measurement is smooth over a few samples too, so the lags are long.
        lags = {max(1, lengths.max() // share) for share in (4, 7)}
        self.middles = {k: np.flatnonzero(segment[: -2 * k] == segment[2 * k :]) + k for k in lags}

    def describe(self, values: Vector, rounding: float) -> str | None:
        """What kind of noise-free signal the column is, if any. It has deviation 1."""
        tolerance = min(max(rounding, 1e-9), 0.01)
        if all(self._is_harmonic(values, lag, tolerance) for lag in self.middles):
            rises = [values[rows + lag] - values[rows] for lag, rows in self.middles.items()]
            if max(map(np.ptp, rises)) > 8 * tolerance:
                return "a noise-free sine wave"
            if abs(rises[0][0]) > 8 * tolerance:
                return "a noise-free ramp"
        stretch = values[self.longest]
        # A wave comes back to its first value, which few measurements ever do.
        if np.count_nonzero(np.abs(stretch - stretch[0]) < 1e-9) < _FEWEST_CYCLES:
            return None
        changes = np.flatnonzero(stretch[1:] != stretch[:-1]) + 1
        if len(changes) < 2 * _FEWEST_CYCLES - 1:
            return None
        if _is_square(stretch, changes) and 2 * len(stretch) > len(values):
            return "a noise-free square wave"
        period = self._period(values, stretch, changes)
        return f"a noise-free wave that repeats every {period} samples" if period else None

    def _is_harmonic(self, values: Vector, lag: int, tolerance: float) -> bool:
        """Ramps and sines obey ``x[t + k] + x[t - k] = a x[t] + b`` at every lag k."""
        middles = self.middles[lag]
        if len(middles) < len(values) / 4:
            return False
        for rows in (middles[:: 1 + len(middles) // _SCREENED_ROWS], middles):
            if misfit(values[rows + lag] + values[rows - lag], values[rows]) > 4 * tolerance:
                return False
        # One switch leaves the middle rows constant, which obeys the rule as well.
        return len(np.unique(values[middles])) > 2

    def _period(self, values: Vector, stretch: Vector, changes: Indices) -> int | None:
        first, later = changes[0], changes[1:]
        periods = later[np.abs(stretch[later] - stretch[first]) < 1e-9] - first
        for period in periods[periods <= len(stretch) / _FEWEST_CYCLES][:_PERIODS_TRIED]:
            start = slice(first, first + min(_SCREENED_ROWS, len(stretch) - first - period))
            if np.abs(stretch[period:][start] - stretch[start]).max() < 1e-9:
                is_inside = self.segment[period:] == self.segment[:-period]
                if np.abs(values[period:] - values[:-period])[is_inside].max() < 1e-9:
                    return int(period)
        return None


def misfit(values: Vector, other: Vector) -> float:
    """The largest error of the best straight line from `other` to `values`."""
    values, other = values - values.mean(), other - other.mean()
    slope = values @ other / (other @ other or 1.0)
    return float(np.abs(values - slope * other).max())


def _is_square(values: Vector, changes: Indices) -> bool:
    """Two levels, each held equally long; a period between two whole samples makes that ±1."""
    runs = np.diff(changes)
    for own in (slice(0, None, 2), slice(1, None, 2)):
        if np.ptp(runs[own]) > 1 or np.ptp(values[changes[own]]) > 0:
            return False
    return bool(max(changes[0], len(values) - changes[-1]) <= runs.max() + 1)
