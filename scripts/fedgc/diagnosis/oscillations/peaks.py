"""A site's part: the periods at which its sensors' spectra stand far above their surroundings.

A site's filter takes most of an oscillation out of its surprises, so the server could not see it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.special import gammainccinv

from fedgc.core.arrays import Indices, Vector
from fedgc.links.message import Message, Peak, StateMessage
from fedgc.reading.record import Record

_FEWEST_CYCLES, _SHORTEST_PERIOD = 10, 2.5
# The spectrum is summed in cells this wide, as a share of their frequency.
_CELL = 0.015
_CELLS_IN_PEAK, _CELLS_AROUND = 3, 16
_LEAST_HEIGHT, _LEAST_SHARE = 6.0, 0.05
_FALSE_PEAK_RATE = 0.01
_MOST_PEAKS = 4
_MOST_GAPS = 3


def with_peaks(message: Message, record: Record) -> Message:
    """A private message gets none, since its budget does not cover them."""
    if isinstance(message, StateMessage) and message.epsilon is not None:
        return message
    sensors = dict(zip(record.columns, record.values.T, strict=True))
    found = [*peaks_of(sensors, record.step), *peaks_of(record.inputs, record.step, True)]
    return replace(message, peaks=found)


def peaks_of(
    columns: Mapping[str, Vector], step: Indices, is_input: bool = False
) -> Iterator[Peak]:
    if len(step) < 8 * _FEWEST_CYCLES or not columns:
        return
    # Gaps keep their length, so that a steady cycle keeps its phase, unless they are most of it.
    place = np.cumsum(np.clip(np.diff(step, prepend=step[0]), 0, _MOST_GAPS * len(step)))
    place = place if place[-1] < _MOST_GAPS * len(step) else np.arange(len(step))
    size = fft.next_fast_len(int(place[-1]) + 1, real=True)
    edges = _cell_edges(size // 2)
    # Differences keep a drift or a step from leaking over the whole spectrum.
    difference_gain = 4 * np.sin(np.pi * np.arange(1, size // 2 + 1) / size) ** 2
    steps, is_next = np.zeros(size, dtype=np.float32), np.diff(step) == 1
    for name, values in columns.items():
        steps[place[1:]] = np.diff(values) * is_next / max(np.ptp(values), 1e-300)
        power = np.abs(fft.rfft(steps)[1:]) ** 2 / difference_gain
        for frequency, *rest in _peaks(power, edges, _FALSE_PEAK_RATE / len(columns)):
            yield Peak(name, is_input, size / frequency, *rest)


def _cell_edges(bins: int) -> Indices:
    count = int(np.log(bins) / _CELL)
    return np.unique(np.geomspace(1, bins + 1, count).round().astype(int)) - 1


def _peaks(
    power: Vector, edges: Indices, rate: float
) -> Iterator[tuple[float, float, float, float]]:
    """Each one's frequency in bins from 1, its relative width, its height and its share."""
    sums, bins = np.add.reduceat(power, edges[:-1]), np.diff(edges)
    # A mean of exponentials has a median below its expectation. The window is symmetric, so that
    # a steep slope does not move its median.
    levels = sums / gammainccinv(bins, 0.5)
    cells = np.arange(len(sums))
    reach = np.minimum(cells, _CELLS_AROUND)
    around = sliding_window_view(np.pad(levels, _CELLS_AROUND, "reflect"), 2 * _CELLS_AROUND + 1)
    floor = np.median(around, axis=1)
    for cell in cells[:_CELLS_AROUND]:
        floor[cell] = np.median(levels[cell - reach[cell] : cell + reach[cell] + 1])
    window = np.ones(_CELLS_IN_PEAK)
    total, expected, count = (np.convolve(x, window, "same") for x in (sums, floor * bins, bins))
    height = total / (expected + 1e-12 * sums.sum() + 1e-30)
    # The floor is itself uncertain, which the factor 2 allows for.
    by_chance = 2 * gammainccinv(count, rate / len(sums)) / count
    faster = np.cumsum(sums[::-1])[::-1][np.searchsorted(edges, edges[:-1] // 4)]
    share = (total - expected) / (faster + 1e-30)
    is_free = (height > np.maximum(by_chance, _LEAST_HEIGHT)) & (share > _LEAST_SHARE)
    is_free &= (edges[:-1] >= _FEWEST_CYCLES - 1) & (edges[:-1] < 2 * len(power) / _SHORTEST_PERIOD)
    for _ in range(_MOST_PEAKS):
        if not is_free.any():
            return
        cell = int(np.argmax(share * is_free))
        first, stop = edges[cell - 1], edges[min(cell + 2, len(sums))]
        frequency = 1 + float(np.average(np.arange(first, stop), weights=power[first:stop] ** 2))
        yield frequency, max(_CELL, 0.5 / frequency), float(height[cell]), float(share[cell])
        is_free[max(cell - 2 * _CELLS_IN_PEAK, 0) : cell + 2 * _CELLS_IN_PEAK + 1] = False
