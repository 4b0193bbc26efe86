"""How surprises pass from one process to another in normal operation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from fedgc.core.arrays import Indices, Matrix
from fedgc.diagnosis.upsets.boxes import box_widths, chunks, past_boxes

# Surprises are white, so they need narrower boxes than readings do.
BOX_ENDS = np.array([1, 2, 3, 4, 6, 8, 10, 13, 17, 24, 36])
_MOST_SOURCES = 4
_ENTRY_LEVEL = 1e-4
_MOST_ROWS = 30_000
_CLIP = 6.0


@dataclass(frozen=True)
class Spread:
    """A regression of each shared series on the past of a few series of other processes.

    Attributes
    ----------
    owner : (series,) the number of each one's process
    sources : (series, most sources) which series predict it
    slopes : (series, boxes, most sources), with zeros where it has fewer sources
    """

    owner: Indices
    sources: Indices
    slopes: Matrix


def fit_spread(surprises: Sequence[Matrix]) -> Spread:
    """From each process's (shared, rows) normal surprises."""
    owner = np.repeat(np.arange(len(surprises)), [len(own) for own in surprises])
    series = np.vstack([own[:, -_MOST_ROWS:] for own in surprises]).clip(-_CLIP, _CLIP)
    series -= series.mean(axis=1, keepdims=True)
    (count, rows), boxes = series.shape, len(BOX_ENDS)
    cross = np.zeros((boxes * count, count))
    for chunk in chunks(0, rows if count else 0):
        past = np.empty((len(cross), chunk.stop - chunk.start), np.float32)
        cross += past_boxes(series, BOX_ENDS, chunk, past) @ series[:, chunk].T
    variance = series.var(axis=1) + 1e-6
    # Boxes of a white series are orthogonal, so a pair's χ² is a plain sum.
    scaled = cross.reshape(boxes, count, count) ** 2 / box_widths(BOX_ENDS)[:, None, None]
    evidence = scaled.sum(axis=0).T / (rows * np.outer(variance, variance))
    evidence[owner[:, None] == owner] = 0
    sources = np.argsort(-evidence, axis=1, kind="stable")[:, :_MOST_SOURCES]
    slopes = np.zeros((count, boxes, sources.shape[1]))
    for target, best in enumerate(sources):
        if used := np.count_nonzero(evidence[target, best] > chdtri(boxes, _ENTRY_LEVEL)):
            past = past_boxes(series[best[:used]], BOX_ENDS, slice(0, rows))
            fitted = np.linalg.solve(past @ past.T + np.eye(len(past)), past @ series[target])
            slopes[target, :, :used] = fitted.reshape(boxes, used)
    return Spread(owner, sources, slopes)


def pushes(spread: Spread, series: Matrix, target: int, rows: slice, processes: int) -> Matrix:
    """(processes, the target's series, rows): what each process's past predicts of them."""
    own = np.flatnonzero(spread.owner == target)
    result = np.zeros((processes, len(own), rows.stop - rows.start))
    first = max(rows.start - BOX_ENDS[-1], 0)
    recent, within = series[:, first : rows.stop], slice(rows.start - first, rows.stop - first)
    for place, number in enumerate(own):
        sources, slopes = spread.sources[number], spread.slopes[number]
        past = past_boxes(recent[sources], BOX_ENDS, within).reshape(*slopes.shape, -1)
        np.add.at(result[:, place], spread.owner[sources], np.einsum("bs,bst->st", slopes, past))
    return result
