"""How innovations pass from one process to another in normal operation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from fedgc.core.arrays import Indices, Matrix
from fedgc.core.regression import chunks, past_windows, window_widths

# Innovations are white, so they need narrower lag windows than readings do.
WINDOW_ENDS = np.array([1, 2, 3, 4, 6, 8, 10, 13, 17, 24, 36])
# Few sources and a strict level, since one that entered by chance would shift blame to itself.
_MOST_SOURCES = 4
_ENTRY_LEVEL = 1e-4
# Plenty for so few slopes. More would only cost time.
_MOST_ROWS = 30_000
# Or one event that several processes log would set the slopes alone.
_CLIP = 6.0


@dataclass(frozen=True)
class Spread:
    """A regression of each shared series on the past of a few series of other processes.

    Attributes
    ----------
    owner : (series,) the number of each one's process
    sources : (series, most sources) which series predict it
    slopes : (series, windows, most sources), with zeros where it has fewer sources
    """

    owner: Indices
    sources: Indices
    slopes: Matrix


def fit_spread(innovations: Sequence[Matrix]) -> Spread:
    """From each process's (shared, rows) normal innovations."""
    owner = np.repeat(np.arange(len(innovations)), [len(own) for own in innovations])
    series = np.vstack([own[:, -_MOST_ROWS:] for own in innovations]).clip(-_CLIP, _CLIP)
    series -= series.mean(axis=1, keepdims=True)
    (count, rows), windows = series.shape, len(WINDOW_ENDS)
    cross = np.zeros((windows * count, count))
    for chunk in chunks(0, rows if count else 0):
        past = np.empty((len(cross), chunk.stop - chunk.start), np.float32)
        cross += past_windows(series, WINDOW_ENDS, chunk, past) @ series[:, chunk].T
    variance = series.var(axis=1) + 1e-6
    # Lag windows of a white series are orthogonal, so a pair's χ² is a plain sum.
    scaled = cross.reshape(windows, count, count) ** 2 / window_widths(WINDOW_ENDS)[:, None, None]
    evidence = scaled.sum(axis=0).T / (rows * np.outer(variance, variance))
    evidence[owner[:, None] == owner] = 0
    sources = np.argsort(-evidence, axis=1, kind="stable")[:, :_MOST_SOURCES]
    slopes = np.zeros((count, windows, sources.shape[1]))
    for target, best in enumerate(sources):
        if used := np.count_nonzero(evidence[target, best] > chdtri(windows, _ENTRY_LEVEL)):
            past = past_windows(series[best[:used]], WINDOW_ENDS, slice(0, rows))
            fitted = np.linalg.solve(past @ past.T + np.eye(len(past)), past @ series[target])
            slopes[target, :, :used] = fitted.reshape(windows, used)
    return Spread(owner, sources, slopes)


def pushes(spread: Spread, series: Matrix, target: int, rows: slice, processes: int) -> Matrix:
    """(processes, the target's series, rows): what each process's past predicts of them."""
    own = np.flatnonzero(spread.owner == target)
    result = np.zeros((processes, len(own), rows.stop - rows.start))
    first = max(rows.start - WINDOW_ENDS[-1], 0)
    recent, within = series[:, first : rows.stop], slice(rows.start - first, rows.stop - first)
    for place, number in enumerate(own):
        sources, slopes = spread.sources[number], spread.slopes[number]
        past = past_windows(recent[sources], WINDOW_ENDS, within).reshape(*slopes.shape, -1)
        np.add.at(result[:, place], spread.owner[sources], np.einsum("bs,bst->st", slopes, past))
    return result
