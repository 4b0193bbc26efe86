"""All sites' series side by side, on the rows where each has a surprise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.lagged_moments import Mask, rows_since_break
from fedgc.links.message import Message, StateMessage, SurpriseMessage
from fedgc.links.server.alignment import Aligned
from fedgc.links.site.surprise_message import surprise_message

_USUAL_LAGS, _ROWS_PER_USUAL_LAG, _ROWS_PER_ASKED_LAG = 48, 24, 4
# Zeros between short segments may make the series this many times as long.
_MOST_PADDING = 4
# Every float16 by its bits, as compiled code has no such type.
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@dataclass(frozen=True)
class Stack:
    """
    Attributes
    ----------
    series : (series, time), with `lags` zeros after each segment. Zero is what a surprise is
        expected to be, so no row is lost to the lags and none looks across a break.
    is_row : (time,) false on those zeros
    rows : (rows,) which of the aligned rows the others are
    process, sensor, is_swing : (series,) where each comes from
    """

    series: Matrix
    is_row: Mask
    rows: Indices
    lags: int
    process: list[str]
    sensor: list[str]
    is_swing: Mask

    def of(self, process: str) -> Indices:
        return np.flatnonzero([owner == process for owner in self.process])

    def surprises_of(self, process: str) -> Indices:
        return (own := self.of(process))[~self.is_swing[own]]


def as_surprises(message: Message) -> SurpriseMessage:
    """States meet other sites' surprises as their own. Each is named after its closest sensor."""
    if not isinstance(message, StateMessage):
        return message
    closest = np.abs(message.loadings).argmax(axis=0)
    names = [message.sensors[i] if message.loadings.any() else "" for i in closest]
    states = message.states - message.states.mean(axis=0)
    states /= np.maximum(states.std(axis=0), 1e-12)
    return surprise_message(
        message.process, names, states, states[:, :0], message.clock, len(names)
    )


def warm_rows(messages: Sequence[SurpriseMessage], aligned: Aligned) -> Indices:
    depths = [rows_since_break(m.clock.segment)[aligned.rows[m.process]] for m in messages]
    is_warm = [depth >= m.warm_up for m, depth in zip(messages, depths, strict=True)]
    return np.flatnonzero(np.all(is_warm, axis=0))


def stacked(
    messages: Sequence[SurpriseMessage], aligned: Aligned, rows: Indices, max_lag: int | None
) -> Stack:
    segment = np.cumsum((np.diff(rows, prepend=-2) > 1) | (aligned.depth[rows] == 0)) - 1
    lengths = np.bincount(segment)
    wanted = max_lag or min(_USUAL_LAGS, len(rows) // _ROWS_PER_USUAL_LAG)
    room = min(len(rows) // _ROWS_PER_ASKED_LAG, _MOST_PADDING * len(rows) // len(lengths))
    lags = max(min(wanted, room, int(lengths.max()) - 1), 1)
    is_row = np.zeros(len(rows) + lags * len(lengths), dtype=bool)
    is_row[places := np.arange(len(rows)) + lags * segment] = True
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
    return Stack(series, is_row, rows, lags, process, sensor, np.array(is_swing))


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
