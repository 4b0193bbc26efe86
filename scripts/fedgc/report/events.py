"""What the page shows of a diagnosis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.core.lagged_moments import block_edges
from fedgc.diagnosis.plant import Plant
from fedgc.diagnosis.upsets import result
from fedgc.diagnosis.upsets.server.events import Event
from fedgc.reading.record import Record
from fedgc.report.charts import Frame

_MOST_EVENTS = 12
_COLUMNS = 600
_LEAD_IN, _MOST_ROWS = 60, 400
_WIDTH, _HEIGHT = 520, 44


@dataclass(frozen=True)
class Trend:
    """A tag around an event, in SVG coordinates. `lines` are its unbroken stretches."""

    tag: str
    lines: list[str]
    band: tuple[float, float]


def events_section(
    diagnosis: result.Diagnosis, plant: Plant, later: Record | None
) -> dict[str, Any]:
    """Without the `later` rows, as at a server, the events have no trends."""
    verdict, index = diagnosis._verdict, diagnosis._index
    rows, numbered = len(index), list(zip(verdict.events, result.sentences(diagnosis), strict=True))
    strongest = sorted(numbered, key=lambda pair: (not pair[0].firm, -pair[0].peak))[:_MOST_EVENTS]
    shown = []
    for event, sentence in sorted(strongest, key=lambda pair: pair[0].first):
        start = max(event.first - _LEAD_IN, 0)
        stop = min(event.last + _LEAD_IN, start + _MOST_ROWS, rows)
        scale = _WIDTH / max(stop - start - 1, 1)
        shown.append(
            {
                **vars(event),
                "sentence": sentence,
                "trends": _trends(event, plant, later, slice(start, stop)) if later else [],
                "span": [scale * (min(row, stop - 1) - start) for row in (event.first, event.last)],
                "ends": [result.moment(index[row]) for row in (start, stop - 1)],
            }
        )
    # The highest score of each column of the chart, so that no short alarm is lost.
    peaks = np.maximum.reduceat(verdict.scores, block_edges(rows, _COLUMNS)[:-1], axis=1)
    return {
        "headline": result.headline(diagnosis),
        "false_alarms": verdict.false_alarms,
        "timeline": dict(zip(verdict.processes, peaks, strict=True)),
        "spans": [
            (event.first / rows, (event.last + 1) / rows, event.root) for event in verdict.events
        ],
        "ends": [result.moment(index[row]) for row in (0, -1)],
        "events": shown,
        "strongest": [sentence for _, sentence in strongest],
        "left_out": len(numbered) - len(shown),
        "measures": result.measures(diagnosis),
        "warnings": diagnosis.warnings,
    }


def _trends(event: Event, plant: Plant, later: Record, rows: slice) -> list[Trend]:
    normal, readings = plant.learned().sites[event.root].tags, later.set_aside[event.root]
    return [
        _trend(tag, readings[tag][rows], normal[tag].low, normal[tag].high)
        for tag in event.sensors
        if tag in readings
    ]


def _trend(tag: str, values: Vector, low: float, high: float) -> Trend:
    known = np.flatnonzero(~np.isnan(values))
    frame = Frame(_WIDTH, _HEIGHT, values[known].min(initial=low), values[known].max(initial=high))
    across = np.linspace(0, _WIDTH, len(values))
    lines = [
        " ".join(f"{across[row]:.1f},{frame.y(values[row])}" for row in stretch)
        for stretch in np.split(known, 1 + np.flatnonzero(np.diff(known) > 1))
    ]
    return Trend(tag, lines, (frame.y(high), frame.y(low)))
