"""The scoring of models of format 2, which lack what today's limits need. Never change it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.monitor.detectors import Series, trailing_mean

CHANNELS = 8
_HIGHEST, _CONSTANT_MOVED = 8.0, 10.0


@dataclass(frozen=True)
class ChannelScales:
    """
    Attributes
    ----------
    unit : (2, tags) the robust deviation of each innovation and offset
    centre, spread : (channels, tags + 1) the normal median, and from there to the normal tail
    """

    unit: Matrix
    centre: Matrix
    spread: Matrix


def scores(series: Series, scales: ChannelScales | None, overrun: Matrix, moved: Matrix) -> Matrix:
    """(tags + 1, rows), for as many rows as `overrun` and `moved` have."""
    best = np.zeros((len(moved) + 1, moved.shape[1]), dtype=np.float32)
    varying = scales.unit.shape[1] if scales else 0
    best[:varying], own = overrun[:varying] ** 2, [*range(varying), -1]
    if scales:
        channels = _channels(series.innovation[:varying], series.offset[:varying])
        for channel, centre, spread in zip(channels, scales.centre, scales.spread, strict=True):
            scaled = (channel[:, -best.shape[1] :] - centre[:, None]) / spread[:, None]
            best[own] = np.maximum(best[own], scaled)
    best = best.clip(0, _HIGHEST)
    best[varying:-1] = _CONSTANT_MOVED * moved[varying:]
    return best


def _channels(innovations: Matrix, offsets: Matrix) -> Iterator[Matrix]:
    for series, windows in (innovations, (4, 16)), (offsets, (4,)):
        yield _energy(series)
        yield from (trailing_mean(_energy(series.clip(-6, 6)), window) for window in windows)
    for window in 4, 16, 32:
        yield np.sqrt(_with_pool(trailing_mean(innovations.clip(-6, 6), window)))


def _energy(series: Matrix) -> Matrix:
    energy = _with_pool(series)
    energy[:-1] /= 4
    return np.log1p(energy)


def _with_pool(series: Matrix) -> Matrix:
    return np.vstack([squares := np.square(series), squares.mean(axis=0)])
