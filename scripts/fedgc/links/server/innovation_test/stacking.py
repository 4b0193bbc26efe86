"""All sites' series side by side, on the rows where each has an innovation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.regression import rows_since_break
from fedgc.core.time_axis import Aligned, SegmentClock
from fedgc.links.message import InnovationMessage, Message, StateMessage
from fedgc.links.site.innovation_message import innovation_message

# Each lag widens the search and costs power, and the means reach longer delays anyway. A lag that
# the user asks for is cut only where the record is far too short for it.
_USUAL_LAGS, _ROWS_PER_USUAL_LAG, _ROWS_PER_ASKED_LAG = 48, 24, 4
# Zeros between short segments may make the series this many times as long.
_MOST_PADDING = 4
# Every float16 by its bits, as compiled code has no such type.
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Labels:
    """
    Attributes
    ----------
    process, sensor, is_swing, place : (series,) where each comes from, the last within its message
    scale : how many of the record's rows each row is the mean of
    unsearched : by process, how many more series were screened out
    """

    process: list[str]
    sensor: list[str]
    is_swing: Mask
    place: Indices
    scale: int = 1
    unsearched: Mapping[str, int] = field(default_factory=dict)

    def only(self, kept: Indices) -> Self:
        """With the labels of some series. The caller gives their values."""
        process, sensor = ([labels[i] for i in kept] for labels in (self.process, self.sensor))
        is_swing, place = self.is_swing[kept], self.place[kept]
        return replace(self, process=process, sensor=sensor, is_swing=is_swing, place=place)

    @cached_property
    def members(self) -> dict[str, Indices]:
        owners = np.array(self.process)
        return {name: np.flatnonzero(owners == name) for name in dict.fromkeys(self.process)}

    def innovations_of(self, process: str) -> Indices:
        own = self.members[process]
        return own[~self.is_swing[own]]


@dataclass(frozen=True, kw_only=True)
class Stack(Labels):
    """
    Attributes
    ----------
    series : (series, time), with `lags` zeros after each segment. Zero is what an innovation is
        expected to be, so no row is lost to the lags and none looks across a break.
    is_row : (time,) false on those zeros
    rows : (rows,) which of the aligned rows the others are
    """

    series: Matrix
    is_row: Mask
    rows: Indices
    lags: int


def as_innovations(message: Message) -> InnovationMessage:
    """States are turned into innovations too. Each is named after its closest sensor."""
    if not isinstance(message, StateMessage):
        return message
    closest = np.abs(message.loadings).argmax(axis=0)
    names = [message.sensors[i] if message.loadings.any() else "" for i in closest]
    states = np.array(message.states, order="F")
    states -= states.mean(axis=0)
    states /= np.maximum(states.std(axis=0), 1e-12)
    return innovation_message(
        message.process, names, states, states[:, :0], message.clock, len(names)
    )


class Timed(Protocol):
    """A message of innovations, or the offer of a sealed one."""

    @property
    def process(self) -> str: ...

    @property
    def clock(self) -> SegmentClock: ...

    @property
    def warm_up(self) -> int: ...


def warm_rows(messages: Sequence[Timed], aligned: Aligned) -> Indices:
    depths = [rows_since_break(m.clock.segment)[aligned.rows[m.process]] for m in messages]
    is_warm = [depth >= m.warm_up for m, depth in zip(messages, depths, strict=True)]
    return np.flatnonzero(np.all(is_warm, axis=0))


def stacked(
    messages: Sequence[InnovationMessage], aligned: Aligned, rows: Indices, max_lag: int | None
) -> Stack:
    is_row, lags = padded_rows(aligned, rows, max_lag)
    places = np.flatnonzero(is_row)
    series = np.zeros((sum(m.order for m in messages), len(is_row)), dtype=np.float32)
    process, sensor, is_swing = list[str](), [], []
    for message in messages:
        own_rows = np.arange(message.series.shape[1])[aligned.rows[message.process]][rows]
        for i, each in enumerate(message.series):
            _place_standardised(
                each.view(np.uint16), own_rows, series[len(process)], places, _HALVES
            )
            process.append(message.process)
            sensor.append(message.sensors[message.sensor_of[i]])
            is_swing.append(i >= message.order - message.swings)
    place = np.concatenate([np.arange(message.order) for message in messages])
    return Stack(
        series=series,
        is_row=is_row,
        rows=rows,
        lags=lags,
        process=process,
        sensor=sensor,
        is_swing=np.array(is_swing),
        place=place,
    )


def means_of(stack: Stack, size: int, fewest: int, max_lag: int | None) -> Stack | None:
    """The innovations' means over `size` rows each, if `fewest` such means are unbroken.

    Unlike means of readings, these cannot make an effect seem to come before its cause.
    """
    places = np.flatnonzero(stack.is_row)
    depth = rows_since_break(places - np.arange(len(places)))
    last = np.flatnonzero(depth % size == size - 1)
    is_first, scale = depth[last] < size, size * stack.scale
    if np.count_nonzero(~is_first) < fewest or (max_lag and max_lag < scale):
        return None
    is_row, lags = _padded(is_first, max_lag and max_lag // scale)
    kept, members = np.flatnonzero(~stack.is_swing), places[last] - np.arange(size)[:, None]
    series = np.zeros((len(kept), len(is_row)), dtype=np.float32)
    for into, each in zip(series, kept, strict=True):
        sums = stack.series[each].take(members).sum(axis=0)
        sums -= sums.mean()
        into[is_row] = sums / np.sqrt(max(sums @ sums / len(sums), 1e-6))
    return replace(
        stack.only(kept),
        series=series,
        is_row=is_row,
        rows=stack.rows[last],
        lags=lags,
        scale=scale,
    )


def padded_rows(aligned: Aligned, rows: Indices, max_lag: int | None) -> tuple[Mask, int]:
    return _padded((np.diff(rows, prepend=-2) > 1) | (aligned.depth[rows] == 0), max_lag)


def _padded(is_first: Mask, max_lag: int | None) -> tuple[Mask, int]:
    """Where the rows lie once each segment has its zeros, and how many lags that allows."""
    segment, rows = np.cumsum(is_first) - 1, len(is_first)
    lengths = np.bincount(segment)
    wanted = max_lag or min(_USUAL_LAGS, rows // _ROWS_PER_USUAL_LAG)
    room = min(rows // _ROWS_PER_ASKED_LAG, _MOST_PADDING * rows // len(lengths))
    lags = max(min(wanted, room, int(lengths.max()) - 1), 1)
    is_row = np.zeros(rows + lags * len(lengths), dtype=bool)
    is_row[np.arange(rows) + lags * segment] = True
    return is_row, lags


@compiled
def _place_standardised(
    bits: NDArray[np.uint16], rows: Indices, into: Vector, places: Indices, halves: Vector
) -> None:
    total = squares = 0.0
    for row in rows:
        value = halves[bits[row]]
        total += value
        squares += value * value
    mean = total / len(rows)
    scale = 1 / np.sqrt(max(squares / len(rows) - mean**2, 1e-6))
    for t in range(len(rows)):
        into[places[t]] = (halves[bits[rows[t]]] - mean) * scale
