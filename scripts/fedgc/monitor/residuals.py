"""The two linear filters that turn a site's standardised columns into residuals of unit variance.

One gives each tag's *innovation*, given the site's past. The other gives its *offset*, given no
past: that still shows a slow drift or a lasting bias, which a prediction from the past soon
follows. Columns are the tags and then the inputs, each a row of the array.

Readings that say less than the normal ones did: missing, stale, or rounded to fewer decimals.

Each is replaced by its best estimate from the other tags, with the deviation of that estimate.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.regression import chunks, past_windows, window_widths

# A longer past would lengthen the rows that count for less after every break.
_WINDOW_ENDS = np.array([1, 2, 3, 4, 6, 9, 14, 24])
# Few will do, since the fit has a ridge and the limits come from held-out rows.
_ROWS_PER_REGRESSOR = 4
# A fit's memory grows with their square, and its time with their cube.
_MOST_REGRESSORS = 2048
# No reading is trusted to more than this share of its deviation, so exact relations stay harmless.
_NOISE_FLOOR = 0.01
# The ridge weighs as much as this many rows, so it steadies a short record and spares a long one.
_RIDGE_ROWS = 3
# An error in a reading can persist, and then adds up in a lag window as noise would not.
_ERROR_FACTOR = 2.0


@dataclass(frozen=True)
class Filters:
    """
    Attributes
    ----------
    window_ends : (windows,) the last lag of each window
    innovation : (tags, terms), on every column's windows, a constant and every column's present
    offset : (tags, 1 + columns), on the last of those terms
    precision : (columns, columns) the inverse of the columns' covariance
    leverage : (input terms, input terms) the inverse of their sums of products
    """

    window_ends: Indices
    innovation: Matrix
    offset: Matrix
    precision: Matrix
    leverage: Matrix


def affordable_windows(depth: Indices, columns: int) -> Indices:
    """As many lag windows as leave most rows a whole past, and enough rows for each regressor."""
    rows = np.array([np.count_nonzero(depth >= end) for end in _WINDOW_ENDS])
    regressors = columns * np.arange(1, len(rows) + 1)
    fits = (rows >= 0.6 * rows[0]) & (regressors <= rows / _ROWS_PER_REGRESSOR)
    return _WINDOW_ENDS[: max(np.count_nonzero(fits & (regressors <= _MOST_REGRESSORS)), 1)]


def term_sums(columns: Matrix, ends: Indices, rows: slice, usable: Mask) -> Matrix:
    """The sums of products of the filters' terms, over the usable ones of these rows."""
    sums = np.zeros(((len(ends) + 1) * len(columns) + 1,) * 2)
    for chunk in chunks(rows.start, rows.stop):
        terms = _terms(columns, ends, chunk)
        terms[:, ~usable[chunk]] = 0
        sums += terms @ terms.T
    return sums


def fit_filters(sums: Matrix, ends: Indices, tags: int, is_final: bool = True) -> Filters:
    """Ridge regression of the tags on the past and on the inputs' present, from `term_sums`.

    Only the final filters meet missing readings, and get the `precision` to estimate them.
    """
    width = len(sums) // (len(ends) + 1)
    constant, widths = len(ends) * width, np.repeat(window_widths(ends), width)
    rows = max(sums[constant, constant], 1)
    moments, ridge = sums / rows, np.zeros(len(sums))
    moments.flat[:: len(sums) + 1] += _NOISE_FLOOR**2 * np.concatenate(
        [widths, [1e-6], np.ones(width)]
    )
    ridge[:constant] = widths**2 * _RIDGE_ROWS / rows
    acting = _input_terms(len(ends), width, tags)
    ridge[acting] = 0
    present = moments[constant:, constant:]
    return Filters(
        window_ends=ends,
        innovation=_white_residuals(moments, ridge, slice(constant + 1, constant + 1 + tags)),
        offset=_white_residuals(present, ridge[constant:], slice(1, 1 + tags)),
        precision=np.linalg.inv(present)[1:, 1:] if is_final else np.zeros((0, 0)),
        leverage=np.linalg.inv(moments[np.ix_(acting, acting)]) / rows,
    )


def residuals(
    filters: Filters, columns: Matrix, rows: slice, imputation_error: Matrix | None = None
) -> Matrix:
    """Innovations and offsets, (2, tags, rows), each shrunk by what imputation adds to it.

    `imputation_error` is the deviation of each missing or coarsely rounded reading's error.
    Both results also shrink where the inputs make an unusual move, since its effect is unsure.
    """
    ends, size = filters.window_ends, filters.offset.shape[1]
    acting = _input_terms(len(ends), size - 1, len(filters.offset))
    result = np.empty((2, len(filters.offset), rows.stop - rows.start), dtype=np.float32)
    for chunk in chunks(rows.start, rows.stop):
        terms = _terms(columns, ends, chunk)
        part = np.stack([filters.innovation @ terms, filters.offset @ terms[-size:]])
        leverage = np.sum(terms[acting] * (filters.leverage @ terms[acting]), axis=0)
        part /= np.sqrt(1 + _ERROR_FACTOR**2 * np.abs(leverage))
        if (
            imputation_error is not None
            and imputation_error[:, max(chunk.start - ends[-1], 0) : chunk.stop].any()
        ):
            # The errors may persist and go together, so their deviations add up.
            errors = _ERROR_FACTOR * _terms(imputation_error, ends, chunk, constant=0)
            added = [np.abs(filters.innovation) @ errors, np.abs(filters.offset) @ errors[-size:]]
            part /= np.sqrt(1 + np.stack(added) ** 2)
        result[..., chunk.start - rows.start : chunk.stop - rows.start] = part
    return result


def _terms(columns: Matrix, ends: Indices, rows: slice, constant: float = 1) -> Matrix:
    past = len(ends) * len(columns)
    terms = np.empty((past + 1 + len(columns), rows.stop - rows.start))
    past_windows(columns, ends, rows, terms[:past])
    terms[past], terms[past + 1 :] = constant, columns[:, rows]
    return terms


def _input_terms(windows: int, width: int, tags: int) -> Indices:
    """The inputs' lag windows, the constant, and the inputs' present."""
    is_input = np.arange(width) >= tags
    return np.flatnonzero(np.concatenate([*[is_input] * windows, [True], is_input]))


def _white_residuals(moments: Matrix, ridge: Matrix, targets: slice) -> Matrix:
    given, ridge = np.delete(moments, targets, axis=0), np.delete(ridge, targets)
    gram, cross = np.delete(given, targets, axis=1), given[:, targets]
    gram.flat[:: len(gram) + 1] += ridge
    slopes = np.linalg.solve(gram, cross)
    covariance = moments[targets, targets] - slopes.T @ (cross + ridge[:, None] * slopes)
    scale = np.sqrt(np.diag(covariance))
    # ZCA-cor (Kessy, Lewin and Strimmer): of all whitenings, it keeps each series nearest its tag.
    variances, directions = np.linalg.eigh(covariance / np.outer(scale, scale))
    directions /= variances**0.25
    whitening = directions @ directions.T / scale
    weights = whitening @ -slopes.T
    return np.hstack([weights[:, : targets.start], whitening, weights[:, targets.start :]])


# It only ends the search: no sensor resolves more.
MOST_DECIMALS = 12
# Historians store single precision, in which 2.44 is 2.44000006.
_SINGLE_PRECISION = 1.2e-7
# In deviations. No estimate improves on a step this fine, in single precision.
_FINE_STEP = 1e-5


def rounding_steps(
    readings: Vector, deviation: float, finest: float = 0.0, earlier: float | None = None
) -> Vector:
    """At each row, the finest decimal step seen so far; 0 once that is `finest` or less.

    Looking at no later row keeps an appended row from changing an earlier score. `earlier` is the
    step that the rows before these have shown, if any.
    """
    steps = np.zeros(len(readings))
    is_known = is_telling(readings, deviation) | (earlier is not None)
    row = int(is_known.argmax()) if is_known.any() else len(readings)
    for decimals in range(MOST_DECIMALS):
        if (step := 10.0**-decimals) <= finest:
            break
        if earlier is None or step <= earlier:
            finer = _first_finer(readings, row, decimals, deviation)
            steps[row:finer], row = step, finer
    return steps


def is_telling(readings: Vector, deviation: float) -> Mask:
    """An idle pump's 0 says nothing of the decimals."""
    return np.abs(readings) > 1e-9 * deviation


def _first_finer(readings: Vector, start: int, decimals: int, deviation: float) -> int:
    def is_finer(values: Any) -> Any:
        tolerance = _SINGLE_PRECISION * abs(values) + 1e-9 * deviation
        return abs(values - np.rint(values * 10.0**decimals) / 10.0**decimals) > tolerance

    # Mostly the very first one is.
    if start < len(readings) and is_finer(readings[start]):
        return start
    for chunk in chunks(start, len(readings)):
        if (found := is_finer(readings[chunk])).any():
            return chunk.start + int(found.argmax())
    return len(readings)


def estimate_in_place(columns: Matrix, steps: Matrix, precision: Matrix) -> None:
    """Improve the standardised `columns`, and turn `steps` into the deviations of their errors.

    A reading lies within half its step of the truth; a missing one is 0, with an infinite step.
    This is the Gaussian posterior, given the same row's other columns.
    """
    coarse = np.where(steps > _FINE_STEP, steps, 0)
    steps /= np.sqrt(12)
    changes = 1 + np.flatnonzero((coarse[:, 1:] != coarse[:, :-1]).any(axis=0))
    alike = defaultdict(list)
    for start, stop in pairwise([0, *changes, steps.shape[1]]):
        if coarse[:, start].any():
            alike[coarse[:, start].tobytes()].append(np.arange(start, stop))
    for stretches in alike.values():
        rows = np.concatenate(stretches)
        unsure = np.flatnonzero(coarse[:, rows[0]])
        step, cells = coarse[unsure, rows[0]].astype(float), np.ix_(unsure, rows)
        covariance = np.linalg.inv(precision[np.ix_(unsure, unsure)] + np.diag(12 / step**2))
        error = covariance @ (precision[unsure] @ columns[:, rows])
        columns[cells] -= error.clip(-step[:, None] / 2, step[:, None] / 2)
        steps[cells] = np.sqrt(np.diag(covariance))[:, None]
