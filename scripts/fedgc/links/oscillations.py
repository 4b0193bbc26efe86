"""A site's part: the periods at which its sensors' spectra stand far above their surroundings.

A site's filter takes most of an oscillation out of its innovations, so the server could not see it.

The server's part: which peaks are one oscillation, and which process it comes from.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.ndimage import convolve1d
from scipy.sparse.csgraph import shortest_path
from scipy.special import gammainccinv

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.links.findings import Findings
from fedgc.links.message import Message, Peak, StateMessage
from fedgc.reading.record import Record

# Fewer cycles cannot be told from drift, and near a period of 2 a peak has only one flank.
_FEWEST_CYCLES, _SHORTEST_PERIOD = 10, 2.5
# The spectrum is summed in cells this wide, as a share of their frequency.
_CELL = 0.015
# A loop's period wanders over a few cells. Its surroundings must be far wider, or it lifts them.
_CELLS_IN_PEAK, _CELLS_AROUND = 3, 16
# In a long record even a slight hump is beyond chance. These were set on simulated plants.
_LEAST_HEIGHT, _LEAST_SHARE = 6.0, 0.05
# For a whole site. It binds at long periods, where a cell has few bins and scatters widely.
_FALSE_PEAK_RATE = 0.01
# For each sensor: room for a wave and its first harmonics, in a message that stays small.
_MOST_PEAKS = 4
# In lengths of the record. Longer gaps would fill the transform, and the memory, with zeros.
_MOST_GAPS = 3
# Of sensors times rows at once, which bounds the memory.
_VALUES = 200_000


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
    names, is_next, at_once = list(columns), np.diff(step) == 1, 1 + _VALUES // size
    for first in range(0, len(names), at_once):
        values = np.array([columns[name] for name in names[first : first + at_once]])
        span = np.maximum(np.ptp(values, axis=1, keepdims=True), 1e-300)
        steps = np.zeros((len(values), size), dtype=np.float32)
        steps[:, place[1:]] = np.diff(values) * is_next / span
        power = np.abs(fft.rfft(steps)[:, 1:]) ** 2 / difference_gain
        for sensor, frequency, *rest in _peaks(power, edges, _FALSE_PEAK_RATE / len(names)):
            yield Peak(names[first + sensor], is_input, size / frequency, *rest)


def _cell_edges(bins: int) -> Indices:
    count = int(np.log(bins) / _CELL)
    return np.unique(np.geomspace(1, bins + 1, count).round().astype(int)) - 1


def _peaks(
    power: Matrix, edges: Indices, rate: float
) -> Iterator[tuple[int, float, float, float, float]]:
    """Each one's row of `power`, frequency in bins from 1, relative width, height and share."""
    sums, bins = np.add.reduceat(power, edges[:-1], axis=1), np.diff(edges)
    # A mean of exponentials has a median below its expectation.
    floor = _medians_around(sums / _gamma_quantile(bins, 0.5))
    total, expected, count = (
        convolve1d(x, np.ones(_CELLS_IN_PEAK), mode="constant") for x in (sums, floor * bins, bins)
    )
    height = total / (expected + 1e-12 * sums.sum(axis=1, keepdims=True) + 1e-30)
    # The floor is itself uncertain, which the factor 2 allows for.
    by_chance = 2 * _gamma_quantile(count, rate / len(bins)) / count
    faster = np.cumsum(sums[:, ::-1], axis=1)[:, ::-1][:, np.searchsorted(edges, edges[:-1] // 4)]
    share = (total - expected) / (faster + 1e-30)
    is_peak = (height > np.maximum(by_chance, _LEAST_HEIGHT)) & (share > _LEAST_SHARE)
    is_peak &= (edges[:-1] >= _FEWEST_CYCLES - 1) & (edges[:-1] < 2 * edges[-1] / _SHORTEST_PERIOD)
    for sensor, is_free in enumerate(is_peak):
        for _ in range(_MOST_PEAKS):
            if not is_free.any():
                break
            cell = int(np.argmax(share[sensor] * is_free))
            near = np.arange(edges[cell - 1], edges[min(cell + 2, len(bins))])
            frequency = 1 + float(np.average(near, weights=power[sensor, near] ** 2))
            width = max(_CELL, 0.5 / frequency)
            yield sensor, frequency, width, float(height[sensor, cell]), float(share[sensor, cell])
            is_free[max(cell - 2 * _CELLS_IN_PEAK, 0) : cell + 2 * _CELLS_IN_PEAK + 1] = False


def _gamma_quantile(shapes: Indices, above: float) -> Vector:
    """It is slow, and most cells have as many bins as another."""
    distinct, place = np.unique(shapes, return_inverse=True)
    return np.asarray(gammainccinv(distinct, above)[place])


def _medians_around(levels: Matrix) -> Matrix:
    """The window is symmetric, so that a steep slope does not move its median."""
    padded = np.pad(levels, [(0, 0), (_CELLS_AROUND,) * 2], "reflect")
    around = sliding_window_view(padded, 2 * _CELLS_AROUND + 1, axis=1)
    medians = np.sort(around)[..., _CELLS_AROUND]
    for cell in range(min(_CELLS_AROUND, levels.shape[1])):
        medians[:, cell] = np.sort(levels[:, : 2 * cell + 1])[:, cell]
    return medians


# How far periods may differ, in widths of a peak. Multiples of a period leave more room for chance.
_SAME_PERIOD, _SAME_MULTIPLE, _SAME_AS_CLOCK = 3.0, 1.5, 0.4
# High multiples lie so close together that any short period would match one by chance.
_HIGHEST_HARMONIC = 12
# A fundamental is at least this strong beside its harmonic. The day owns all its parts.
_FUNDAMENTAL_SHARE = 0.3
# Heights scatter, so a slight lead names no source. The factor was set on simulated plants.
_CLEARLY_HIGHER = 2.0
_DAY, _WEEK = 86_400, 604_800
# Down to three hours. Finer parts lie so close that a loop's own period would pass for one.
_PARTS_OF_A_DAY = 8
_MOST_SENSORS_NAMED = 6

Carried = tuple[str, Peak]


@dataclass(frozen=True)
class Oscillation:
    """`period` is in samples. Without a `source` there is no `grade`, and `note` says why."""

    period: float
    source: str
    grade: str
    processes: list[str]
    sensors: list[str]
    share: float
    harmonics: list[int]
    note: str


@dataclass
class _Family:
    """A fundamental's peaks, and those of its harmonics by their multiple."""

    lead: Peak
    calendar: str
    members: dict[int, list[Carried]]


def trace(messages: Sequence[Message], findings: Findings) -> list[Oscillation]:
    """The strongest first."""
    carried = [(message.process, peak) for message in messages for peak in _peaks_in(message)]
    families = _with_harmonics(_by_period(carried), findings.interval_seconds)
    found = [_oscillation(family, findings) for family in families]
    return sorted((x for x in found if x.processes), key=lambda x: -x.share)


def _peaks_in(message: Message) -> list[Peak]:
    """A private message, or one of format 1, has no peaks, but its states show them."""
    if message.peaks is not None or not isinstance(message, StateMessage):
        return message.peaks or []
    peaks: list[Peak] = []
    for state, loadings in zip(message.states.T, np.abs(message.loadings).T, strict=True):
        name = message.sensors[loadings.argmax()] if loadings.any() else ""
        peaks += peaks_of({name: state}, message.clock.step)
    return peaks


def _by_period(carried: list[Carried]) -> list[list[Carried]]:
    """Groups that each start with their strongest peak."""
    groups: list[list[Carried]] = []
    for process, peak in sorted(carried, key=lambda each: (-each[1].share, each[0])):
        if group := next((g for g in groups if _is_near(peak.period, g[0][1], _SAME_PERIOD)), None):
            group.append((process, peak))
        else:
            groups.append([(process, peak)])
    return groups


def _is_near(period: float, peak: Peak, widths: float) -> bool:
    return abs(period / peak.period - 1) < widths * peak.width


def _calendar(peak: Peak, seconds_each: float | None) -> str:
    if not seconds_each:
        return ""
    day, parts = _DAY / seconds_each, range(2, _PARTS_OF_A_DAY + 1)
    if _is_near(day, peak, _SAME_PERIOD) or any(
        _is_near(day / k, peak, _SAME_AS_CLOCK) for k in parts
    ):
        return "daily"
    return "weekly" if _is_near(_WEEK / seconds_each, peak, _SAME_PERIOD) else ""


def _with_harmonics(groups: list[list[Carried]], seconds_each: float | None) -> list[_Family]:
    families: list[_Family] = []
    for group in sorted(groups, key=lambda group: -group[0][1].period):
        calendar = _calendar(peak := group[0][1], seconds_each)
        for family in sorted(families, key=lambda family: -family.lead.share):
            multiple = round(family.lead.period / peak.period)
            is_harmonic = (
                multiple <= _HIGHEST_HARMONIC
                and _is_near(multiple * peak.period, family.lead, _SAME_MULTIPLE)
                and family.lead.share > _FUNDAMENTAL_SHARE * peak.share
            )
            if family.calendar == "daily" if calendar == "daily" else is_harmonic:
                family.members.setdefault(multiple, []).extend(group)
                break
        else:
            families.append(_Family(peak, calendar, {1: group}))
    return families


def _oscillation(family: _Family, findings: Findings) -> Oscillation:
    everything = [each for own in family.members.values() for each in own]
    sensors = [(process, peak) for process, peak in everything if not peak.is_input]
    heights: dict[str, float] = {}
    for process, peak in sorted(sensors, key=lambda each: -each[1].height):
        heights.setdefault(process, peak.height)
    if inputs := sorted({peak.column for _, peak in family.members[1] if peak.is_input}):
        source, grade, note = "", "", f"follows the input {inputs[0]}"
    elif family.calendar and len(heights) > 1:
        source, grade, note = "", "", f"a shared {family.calendar} cycle"
    else:
        source, grade, note = _source(heights, findings)
    names = [peak.column for process, peak in sorted(sensors, key=lambda x: x[0] != source)]
    return Oscillation(
        family.lead.period,
        source,
        grade,
        sorted(heights, key=lambda process: process != source),
        list(dict.fromkeys(filter(None, names)))[:_MOST_SENSORS_NAMED],
        min(max(peak.share for _, peak in everything), 1.0),
        sorted(family.members.keys() - {1}),
        note,
    )


def _source(heights: Mapping[str, float], findings: Findings) -> tuple[str, str, str]:
    """The carrier that no other drives. `heights` come highest first.

    A steady wave says nothing of direction itself. But each process on its way adds disturbances
    of its own, so the wave stands out most where it starts. That settles whwhat links leave open.
    """
    names, carriers = list(findings.processes), list(heights)
    drives = np.zeros((len(names), len(names)))
    for link in findings.links:
        is_real = link.detected and not link.why_weak.startswith("mirror")
        drives[names.index(link.source), names.index(link.target)] = is_real
    places = [names.index(process) for process in carriers]
    reaches = np.isfinite(shortest_path(drives))[np.ix_(places, places)]
    roots = [i for i in range(len(carriers)) if not np.any(reaches[:, i] & ~reaches[i])]
    first, *others = roots
    is_clear = all(
        heights[carriers[first]] > _CLEARLY_HIGHER * heights[carriers[i]] for i in others
    )
    if not reaches[first].all():
        if not is_clear:
            return "", "", "the data cannot tell: no links join the processes that carry it"
        return carriers[first], "weak", "it stands out most there, but not all carriers are linked"
    if not is_clear:
        return carriers[first], "weak", "it runs round a loop of links, and stands out most there"
    if heights[carriers[0]] > _CLEARLY_HIGHER * heights[carriers[first]]:
        return (
            carriers[first],
            "weak",
            f"the links point there, but it stands out more in {carriers[0]}",
        )
    return carriers[first], "firm", ""
