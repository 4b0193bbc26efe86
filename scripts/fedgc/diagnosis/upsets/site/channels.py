"""From residuals to scores. A *channel* is one way of being unusual, over one length of window.

Each has a row for every tag, and a last row that pools them. All are scaled alike on normal rows,
and a score is the largest of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from fedgc.core.arrays import Matrix, Vector

LONGEST_WINDOW = 32
_ENERGY_WINDOWS, _SHIFT_WINDOWS, _OFFSET_WINDOWS = (4, 16), (4, 16, LONGEST_WINDOW), (4,)
COUNT = 2 + len(_ENERGY_WINDOWS + _SHIFT_WINDOWS + _OFFSET_WINDOWS)
# No single row may fill a window: a pump's ordinary start is a surprise of 50 deviations.
_CLIP = 6.0
_TAIL = 0.001
# The largest of many tags passes its own tail more often than their pool does.
_SINGLE_TAG_MARGIN = 1.3
_SAMPLE = 4096
_NORMAL_90TH = 1.645
# A normal variable's tail lies this many times as far from its median as its 90th percentile.
_TAIL_RATIO = 2.4


@dataclass(frozen=True)
class ChannelScales:
    """
    Attributes
    ----------
    unit : (2, tags) the robust deviation of each surprise and offset
    centre, spread : (channels, tags + 1) the normal median, and from there to the normal tail
    """

    unit: Matrix
    centre: Matrix
    spread: Matrix


def scores(residuals: Matrix, scales: ChannelScales) -> Matrix:
    """(tags + 1, rows), from the surprises and offsets."""
    best = np.zeros((residuals.shape[1] + 1, residuals.shape[2]), dtype=np.float32)
    for channel, centre, spread in zip(
        _channels(residuals, scales.unit), scales.centre, scales.spread, strict=True
    ):
        np.maximum(best, _scaled(channel, centre, spread), out=best)
    return best


def held_out_scores(normal: Matrix, folds: list[slice]) -> tuple[ChannelScales, Matrix]:
    """The scales, and the scores of each fold under the other folds' tails."""
    stride = 1 + normal.shape[-1] // _SAMPLE
    unit = np.quantile(np.abs(normal[..., ::stride]), 0.9, axis=-1) / _NORMAL_90TH
    unit = np.maximum(unit, 0.01).astype(np.float32)
    best = np.zeros((normal.shape[1] + 1, normal.shape[2]), dtype=np.float32)
    rank = int(np.ceil(_TAIL * normal.shape[2]))
    centres, spreads = [], []
    for channel in _channels(normal, unit):
        centre, upper = np.quantile(channel[:, ::stride], [0.5, 0.9], axis=1).astype(np.float32)
        least = _TAIL_RATIO * (upper - centre)
        tops = [np.partition(channel[:, fold], -rank)[:, -rank:] for fold in folds]
        for number, fold in enumerate(folds):
            spread = _spread(tops[:number] + tops[number + 1 :], centre, least)
            np.maximum(best[:, fold], _scaled(channel[:, fold], centre, spread), out=best[:, fold])
        centres.append(centre)
        spreads.append(_spread(tops, centre, least))
    return ChannelScales(unit, np.array(centres), np.array(spreads)), best


def _spread(tops: list[Matrix], centre: Vector, least: Vector) -> Vector:
    # A tail rests on a few rows, so none is taken to be shorter than a normal or a typical one.
    spread = np.maximum(np.sort(np.hstack(tops))[:, -tops[0].shape[1]] - centre, least)
    spread[:-1] = _SINGLE_TAG_MARGIN * np.maximum(spread[:-1], np.median(spread[:-1]))
    return np.maximum(spread, 0.01)


def _scaled(channel: Matrix, centre: Vector, spread: Vector) -> Matrix:
    channel -= centre[:, None]
    channel /= spread[:, None]
    return channel


def _channels(residuals: Matrix, unit: Matrix) -> Iterator[Matrix]:
    surprises, offsets = residuals / unit[..., None]
    for series, windows in (surprises, _ENERGY_WINDOWS), (offsets, _OFFSET_WINDOWS):
        yield _energy(series)
        energy = _energy(np.clip(series, -_CLIP, _CLIP, out=series))
        yield from (_trailing_mean(energy, window) for window in windows)
    for window in _SHIFT_WINDOWS:
        shift = _with_pool(_trailing_mean(surprises, window))
        yield np.sqrt(shift, out=shift)


def _energy(series: Matrix) -> Matrix:
    energy = _with_pool(series)
    # The log-likelihood of Student's t with four degrees of freedom.
    energy[:-1] /= 4
    return np.log1p(energy, out=energy)


def _with_pool(series: Matrix) -> Matrix:
    """The squares, and below them their mean."""
    squares = np.empty((len(series) + 1, series.shape[1]), dtype=np.float32)
    squares[-1] = np.square(series, out=squares[:-1]).mean(axis=0)
    return squares


def _trailing_mean(series: Matrix, window: int) -> Matrix:
    return uniform_filter1d(series, window, mode="constant", origin=(window - 1) // 2)
