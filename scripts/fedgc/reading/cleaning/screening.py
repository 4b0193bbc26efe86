"""Columns that add nothing and would make a matrix singular, and those that link to nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.reading.cleaning.clock_signals import SignalFinder, misfit
from fedgc.reading.notes import Notes, listing
from fedgc.reading.record import Record

LONGEST_DELAY = 50
DELAYED_COPY = "a delayed copy of"
_SAMPLE_ROWS = 128
# Shares of a column's variance: what counts as nothing, and the most that rounding may explain.
_NEGLIGIBLE, _ROUNDING_AT_MOST = 1e-10, 1e-4
_PLACEHOLDERS = (-999.0, -999.25, -9999.0, -99999.0, -32768.0, -999999.0)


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
    mean: Vector
    deviation: Vector
    rounding: Vector


def screened_record(
    columns: dict[str, Vector],
    processes: Mapping[str, Sequence[str]],
    clock: tuple[Indices, Indices, NDArray[np.datetime64] | None],
    min_cross_correlation: float,
    notes: Notes,
) -> Record:
    """Standardise finite `columns`, and set aside those that add nothing.

    `clock` is the record's segment, step and time. `columns` is emptied, to spare memory.
    """
    order = [name for own in processes.values() for name in own if name in columns]
    data = _standardise({name: columns[name] for name in order}, len(clock[0]), notes)
    kept = (
        _informative(data, clock[0], processes, min_cross_correlation, notes) if data.names else []
    )
    for place, column in enumerate(kept):
        if place != column:
            data.values[place] = data.values[column]
    used = {data.names[column] for column in kept}
    aside = {name: columns[name].copy() for name in order if name not in used}
    columns.clear()
    return Record(
        data.values[: len(kept)].T,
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
    values = np.empty((len(columns), rows))
    names: list[str] = []
    moments = []
    for name, readings in columns.items():
        column = np.ascontiguousarray(readings)
        low, high = (column.min(), column.max()) if rows else (0.0, 0.0)
        size = max(-low, high)
        # The range is exact, where the variance of a constant 0.1 comes out as 1e-34.
        if high / 2 - low / 2 <= 4 * np.spacing(size):
            notes.dropped[name] = "constant"
            continue
        if low in _PLACEHOLDERS or size > 1e30:
            notes.warnings.append(
                f"{name} reaches {low if -low > high or low in _PLACEHOLDERS else high:g}, which "
                "looks like a placeholder. If it is one, add it to reading.missing_values."
            )
        # Scaling first keeps the squares of very large and very small values in range.
        scaled = np.divide(column, size, out=values[len(names)])
        scaled -= (mean := scaled.mean())
        scaled /= (deviation := np.sqrt(scaled @ scaled / rows))
        names.append(name)
        moments.append((mean * size, deviation * size, _last_digit(column) / (deviation * size)))
    return Standardised(names, values[: len(names)], *np.reshape(moments, (-1, 3)).T)


def _informative(
    data: Standardised,
    segment: Indices,
    processes: Mapping[str, Sequence[str]],
    min_cross_correlation: float,
    notes: Notes,
) -> list[int]:
    """The numbers of the columns to keep. Of two that say the same, the earlier one stays."""
    finder = SignalFinder(segment)
    for name, values, rounding in zip(data.names, data.values, data.rounding, strict=True):
        if signal := finder.describe(values, rounding):
            notes.dropped[name] = signal
    correlation = data.values @ data.values.T / len(segment)
    process_of = {column: name for name, columns in processes.items() for column in columns}
    owners = [process_of[name] for name in data.names]

    def kept() -> list[int]:
        return [number for number, name in enumerate(data.names) if name not in notes.dropped]

    # With fewer rows than columns, any column is a combination of the others by chance.
    if len(segment) >= len(data.names) + 2:
        notes.dropped |= dict(_combinations(data, correlation, kept()))
    copies = list(_delayed_copies(data, segment, kept()))
    # Those within a process go first, so that none of them is also said to stay.
    for copy, original, delay in sorted(copies, key=lambda c: owners[c[0]] != owners[c[1]]):
        if data.names[copy] in notes.dropped:
            continue
        fact = f"{DELAYED_COPY} {data.names[original]}, {delay} sample{'s' * (delay > 1)} later"
        if owners[copy] == owners[original]:
            notes.dropped[data.names[copy]] = fact
        else:
            notes.decisions.append(
                f"{data.names[copy]} is {fact}. It stays, as a link from {owners[original]} to "
                f"{owners[copy]}."
            )
    if min_cross_correlation:
        _drop_unrelated(data.names, owners, correlation, kept(), min_cross_correlation, notes)
    return kept()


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


def _combinations(
    data: Standardised, correlation: Matrix, columns: list[int]
) -> Iterator[tuple[str, str]]:
    """The columns that earlier ones explain up to rounding, by a Cholesky factor that grows."""
    basis: list[int] = []
    inverse_factor = np.zeros((len(columns), len(columns)))
    for column in columns:
        size = len(basis)
        projection = inverse_factor[:size, :size] @ correlation[basis, column]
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
) -> Iterator[tuple[int, int, int]]:
    """(copy, original, delay). A few rows find the suspects, and all rows confirm them."""
    rows = np.linspace(0, len(segment) - 1, _SAMPLE_ROWS).astype(np.int64)
    # A column that is nearly always at rest shows itself only where it is not.
    spiky = [c for c in columns if np.ptp(data.values[c, rows]) == 0]
    rows = np.append(rows, [np.abs(data.values[c]).argmax() for c in spiky]).astype(np.int64)
    delays = np.arange(min(LONGEST_DELAY, len(segment) // 4) + 1)
    windows = data.values[np.ix_(np.array(columns, dtype=int), (rows[:, None] - delays).ravel())]
    windows = windows.reshape(len(columns), len(rows), len(delays))
    for delay in delays[1:]:
        is_inside = (rows >= delay) & (segment[rows - delay] == segment[rows])
        if 2 * is_inside.sum() < len(rows):
            return
        now, past = (_unit_rows(windows[:, is_inside, lag]) for lag in (0, delay))
        for first, second in np.argwhere(np.abs(now @ past.T) > 1 - _ROUNDING_AT_MOST):
            copy, original = columns[first], columns[second]
            tolerance = np.clip(data.rounding[[copy, original]].sum(), 1e-6, 0.02)
            sampled = windows[first, is_inside, 0], windows[second, is_inside, delay]
            if copy != original and misfit(*sampled) <= tolerance:
                inside = segment[delay:] == segment[:-delay]
                pair = data.values[copy, delay:][inside], data.values[original, :-delay][inside]
                if misfit(*pair) <= tolerance:
                    yield copy, original, int(delay)


def _unit_rows(values: Matrix) -> Matrix:
    centred = values - values.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)


def _drop_unrelated(
    names: list[str],
    owners: list[str],
    correlation: Matrix,
    columns: list[int],
    threshold: float,
    notes: Notes,
) -> None:
    for process in dict.fromkeys(owners[column] for column in columns):
        own = [column for column in columns if owners[column] == process]
        others = [column for column in columns if owners[column] != process]
        if not others:
            notes.decisions.append("With one process, min_cross_correlation does not apply.")
            return
        best = np.abs(correlation[np.ix_(own, others)]).max(axis=1)
        is_weak = best <= threshold
        if is_weak.all():
            is_weak[best.argmax()] = False
            notes.warnings.append(
                f"No column of {process} has a correlation above {threshold:g} with another "
                f"process. Its best one, {names[own[best.argmax()]]} at {best.max():.2f}, was kept."
            )
        for column, value in zip(np.array(own)[is_weak], best[is_weak], strict=True):
            notes.dropped[names[column]] = (
                f"weakly correlated with the other processes (at most {value:.2f})"
            )
