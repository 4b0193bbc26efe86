"""Recognising a column that is computed from the clock: a ramp, a sine or a repeating wave.

Columns that add nothing and would make a matrix singular, and those that link to nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.messages import listing, side_by_side
from fedgc.reading.names import Processes
from fedgc.reading.notes import Notes
from fedgc.reading.record import Record

# A measured column fails on a few rows already, which spares a pass over all.
_SCREENED_ROWS = 200
# A real switch may well repeat itself once by chance.
_FEWEST_CYCLES = 3
# A column of few levels returns to its first one all the time, and each return is a candidate.
_PERIODS_TRIED = 20


def signal_kinds(columns: Matrix, roundings: Vector, segment: Indices) -> Iterator[str | None]:
    """What kind of noise-free signal each of the `columns` is, if any. They have deviation 1."""
    lengths = np.bincount(segment)
    start = int(lengths[: lengths.argmax()].sum())
    # A slow measurement is smooth over a few samples too, so the lags are long.
    lags = {max(1, lengths.max() // share) for share in (4, 7)}
    middles = {k: np.flatnonzero(segment[: -2 * k] == segment[2 * k :]) + k for k in lags}
    for values, tolerance in zip(columns, np.clip(roundings, 1e-9, 0.01), strict=True):
        longest = values[start : start + lengths.max()]
        yield _harmonic(values, middles, tolerance) or _wave(values, longest, segment)


def _harmonic(values: Vector, middles: dict[int, Indices], tolerance: float) -> str | None:
    """Ramps and sines obey ``x[t + k] + x[t - k] = a x[t] + b`` at every lag k."""
    for lag, own in middles.items():
        if len(own) < len(values) / 4:
            return None
        for rows in (own[:: 1 + len(own) // _SCREENED_ROWS], own):
            if misfit(values[rows + lag] + values[rows - lag], values[rows]) > 4 * tolerance:
                return None
        # One switch leaves the middle rows constant, which obeys the rule as well.
        if len(np.unique(values[own])) <= 2:
            return None
    rises = [values[rows + lag] - values[rows] for lag, rows in middles.items()]
    if max(map(np.ptp, rises)) > 8 * tolerance:
        return "a noise-free sine wave"
    return "a noise-free ramp" if abs(rises[0][0]) > 8 * tolerance else None


def _wave(values: Vector, stretch: Vector, segment: Indices) -> str | None:
    changes = np.flatnonzero(stretch[1:] != stretch[:-1]) + 1
    # A wave comes back to its first value, which few measurements ever do.
    returns = np.count_nonzero(np.abs(stretch - stretch[0]) < 1e-9)
    if returns < _FEWEST_CYCLES or len(changes) < 2 * _FEWEST_CYCLES - 1:
        return None
    if _is_square(stretch, changes) and 2 * len(stretch) > len(values):
        return "a noise-free square wave"
    first, later = changes[0], changes[1:]
    periods = later[np.abs(stretch[later] - stretch[first]) < 1e-9] - first
    for period in periods[periods <= len(stretch) / _FEWEST_CYCLES][:_PERIODS_TRIED]:
        start = slice(first, first + min(_SCREENED_ROWS, len(stretch) - first - period))
        if np.abs(stretch[period:][start] - stretch[start]).max() < 1e-9:
            is_inside = segment[period:] == segment[:-period]
            if np.abs(values[period:] - values[:-period])[is_inside].max() < 1e-9:
                return f"a noise-free wave that repeats every {period} samples"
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


# A record's segment, step and time.
Clock = tuple[Indices, Indices, NDArray[np.datetime64] | None]
Owners = Mapping[str, str]

# Just past the 48 lags that the test of links usually searches.
LONGEST_DELAY = 50
DELAYED_COPY = "a delayed copy of"
# Unrelated columns do not agree on so many rows, and all rows for every pair would be slow.
_SAMPLE_ROWS = 128
# Shares of a column's variance: what counts as nothing, and the most that rounding may explain.
_NEGLIGIBLE, _ROUNDING_AT_MOST = 1e-10, 1e-4


@dataclass(frozen=True)
class Standardised:
    """Columns with mean 0 and deviation 1.

    Attributes
    ----------
    values : (columns, rows), so that each column is contiguous
    rounding : (columns,) the step of each column's last digit, in deviations; 0 for whole numbers
    """

    names: list[str]
    values: Matrix
    correlation: Matrix
    mean: Vector
    deviation: Vector
    rounding: Vector


def screened_record(
    columns: dict[str, Vector], processes: Processes, clock: Clock, threshold: float, notes: Notes
) -> Record:
    """Standardise finite `columns`, and set aside those that add nothing.

    `threshold` is min_cross_correlation. `columns` is emptied, to spare memory.
    """
    owners = {name: process for process, own in processes.items() for name in own}
    order = [name for name in owners if name in columns]
    data = _standardise({name: columns[name] for name in order}, len(clock[0]), notes)
    _drop_redundant(data, clock[0], owners, notes)
    if threshold:
        _drop_unrelated(data, owners, threshold, notes)
    kept = _kept(data, notes)
    used = {data.names[column] for column in kept}
    aside = {name: columns[name].copy() for name in order if name not in used}
    columns.clear()
    return Record(
        _packed(data.values, kept).T,
        {process: [name for name in own if name in used] for process, own in processes.items()},
        *clock,
        scales=np.column_stack([data.mean, data.deviation])[kept],
        set_aside={
            process: {name: aside[name] for name in own if name in aside}
            for process, own in processes.items()
        },
    )


def _standardise(columns: Mapping[str, Vector], rows: int, notes: Notes) -> Standardised:
    """Leaves out the constant columns."""
    values: Matrix = np.empty((len(columns), rows))
    pairs = list(zip(columns.values(), values, strict=True))
    found = list(side_by_side(lambda pair: _standardise_into(*pair), pairs))
    moments = {name: own for name, own in zip(columns, found, strict=True) if own}
    notes.dropped |= {name: "constant" for name in columns if name not in moments}
    values = _packed(values, [column for column, own in enumerate(found) if own])
    each = np.reshape(list(moments.values()), (-1, 3)).T
    return Standardised(list(moments), values, values @ values.T / rows, *each)


def _standardise_into(readings: Vector, scaled: Vector) -> tuple[Any, ...] | None:
    """The mean, deviation and rounding, unless the readings are constant."""
    scaled[:] = readings
    low, high = (scaled.min(), scaled.max()) if len(scaled) else (0.0, 0.0)
    size = max(-low, high)
    # The range is exact, where the variance of a constant 0.1 comes out as 1e-34.
    if high / 2 - low / 2 <= 4 * np.spacing(size):
        return None
    # Scaling first keeps the squares of very large and very small values in range.
    scaled /= size
    scaled -= (mean := scaled.mean())
    scaled /= (deviation := np.sqrt(scaled @ scaled / len(scaled)))
    return mean * size, deviation * size, _last_digit(readings) / (deviation * size)


def _packed(values: Matrix, kept: list[int]) -> Matrix:
    """``values[kept]``, in place."""
    for place, column in enumerate(kept):
        if place != column:
            values[place] = values[column]
    return values[: len(kept)]


def _kept(data: Standardised, notes: Notes) -> list[int]:
    return [number for number, name in enumerate(data.names) if name not in notes.dropped]


def _drop_redundant(data: Standardised, segment: Indices, owners: Owners, notes: Notes) -> None:
    """Of two columns that say the same, the earlier one stays."""
    if not data.names:
        return
    kinds = signal_kinds(data.values, data.rounding, segment)
    notes.dropped |= {name: kind for name, kind in zip(data.names, kinds, strict=True) if kind}
    # With fewer rows than columns, any column is a combination of the others by chance.
    if len(segment) >= len(data.names) + 2:
        notes.dropped |= dict(_combinations(data, _kept(data, notes)))
    copies = _delayed_copies(data, segment, _kept(data, notes))
    # Those within a process go first, so that none of them is also said to stay.
    for copy, original, delay in sorted(copies, key=lambda c: owners[c[0]] != owners[c[1]]):
        fact = f"{DELAYED_COPY} {original}, {delay} sample{'s' * (delay > 1)} later"
        if owners[copy] == owners[original]:
            notes.dropped.setdefault(copy, fact)
        elif copy not in notes.dropped:
            link = f"a link from {owners[original]} to {owners[copy]}"
            notes.decisions.append(f"{copy} is {fact}. It stays, as {link}.")


def _last_digit(column: Vector) -> float:
    """The decimal step to which the values were rounded. Whole numbers are taken as exact."""
    sample = column[:: 1 + len(column) // _SAMPLE_ROWS]
    size = np.abs(sample).max()
    if size > 1e15 or (sample % 1 == 0).all():
        return 0.0
    for digits in range(1, 10):
        if np.abs(sample - sample.round(digits)).max() <= 1e-14 * size:
            return 10.0**-digits if size < 10.0 ** (7 - digits) else max(10.0**-digits, 1e-7 * size)
    return 1e-7 * size


def _combinations(data: Standardised, columns: list[int]) -> Iterator[tuple[str, str]]:
    """The columns that earlier ones explain up to rounding, by a Cholesky factor that grows."""
    basis: list[int] = []
    inverse_factor = np.zeros((len(columns), len(columns)))
    for column in columns:
        size = len(basis)
        projection = inverse_factor[:size, :size] @ data.correlation[basis, column]
        weights = projection @ inverse_factor[:size, :size]
        unexplained = 1 - projection @ projection
        rounding = (data.rounding[column] ** 2 + weights**2 @ data.rounding[basis] ** 2) / 12
        if unexplained > np.clip(2 * rounding, _NEGLIGIBLE, _ROUNDING_AT_MOST):
            inverse_factor[size, : size + 1] = np.append(-weights, 1) / np.sqrt(unexplained)
            basis.append(column)
            continue
        sources = [data.names[n] for n, w in zip(basis, weights, strict=True) if abs(w) > 1e-3]
        kind = "duplicate of" if len(sources) == 1 else "a linear combination of"
        yield data.names[column], f"{kind} {listing(sources)}"


def _delayed_copies(
    data: Standardised, segment: Indices, columns: list[int]
) -> Iterator[tuple[str, str, int]]:
    """(copy, original, delay). A few rows find the suspects, and all rows confirm them."""
    rows = np.linspace(0, len(segment) - 1, _SAMPLE_ROWS).astype(np.int64)
    # A column that is nearly always at rest shows itself only where it is not.
    spiky = [c for c in columns if np.ptp(data.values[c, rows]) == 0]
    rows = np.append(rows, [np.abs(data.values[c]).argmax() for c in spiky]).astype(np.int64)
    for delay in range(1, min(LONGEST_DELAY, len(segment) // 4) + 1):
        is_inside = (rows >= delay) & (segment[rows - delay] == segment[rows])
        if 2 * is_inside.sum() < len(rows):
            return
        now, past = (data.values.take(rows[is_inside] - lag, axis=1)[columns] for lag in (0, delay))
        likeness = _unit_rows(now) @ _unit_rows(past).T
        is_suspect = np.abs(likeness, out=likeness) > 1 - _ROUNDING_AT_MOST
        for first, second in zip(*np.divmod(np.flatnonzero(is_suspect), len(now)), strict=True):
            copy, original = columns[first], columns[second]
            tolerance = np.clip(data.rounding[[copy, original]].sum(), 1e-6, 0.02)
            if copy != original and misfit(now[first], past[second]) <= tolerance:
                inside = segment[delay:] == segment[:-delay]
                pair = data.values[copy, delay:][inside], data.values[original, :-delay][inside]
                if misfit(*pair) <= tolerance:
                    yield data.names[copy], data.names[original], delay


def _unit_rows(values: Matrix) -> Matrix:
    """In single precision, which is enough for a suspicion."""
    centred = values - values.mean(axis=1, keepdims=True)
    lengths = np.maximum(np.sqrt(np.vecdot(centred, centred)), 1e-9)
    return (centred / lengths[:, None]).astype(np.float32)


def _drop_unrelated(data: Standardised, owners: Owners, threshold: float, notes: Notes) -> None:
    kept = _kept(data, notes)
    names, strengths = [data.names[c] for c in kept], np.abs(data.correlation[np.ix_(kept, kept)])
    processes = np.array([owners[name] for name in names])
    if len(set(processes)) < 2:
        notes.decisions.append("With one process, min_cross_correlation does not apply.")
        return
    best = (strengths * (processes[:, None] != processes)).max(axis=1)
    for column in np.flatnonzero(best <= threshold):
        name, value = names[column], f"{best[column]:.2f}"
        if column != np.where(processes == owners[name], best, -1).argmax():
            notes.dropped[name] = f"weakly correlated with the other processes (at most {value})"
        else:
            notes.warnings.append(
                f"No column of {owners[name]} has a correlation above {threshold:g} with another "
                f"process. Its best one, {name} at {value}, was kept."
            )
