"""Small line charts as SVG coordinates, so that the page stays light and names stay text.

An event's tags around its time, in their own units.

What the page shows of a diagnosis.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Vector, runs_in
from fedgc.core.regression import block_edges
from fedgc.monitor.diagnosis import (
    Diagnosis,
    assurance,
    event_sentence,
    headline,
    notice_sentences,
    present_events,
)
from fedgc.monitor.model import NormalTag
from fedgc.monitor.root_cause import Event

# About one for each pixel. More would only make the page heavier.
_MOST_POINTS = 600


@dataclass(frozen=True)
class Frame:
    """A drawing area, with `low` to `high` upwards and a series' samples across."""

    width: float
    height: float
    low: float
    high: float

    def y(self, value: float) -> float:
        return round(self.height * (self.high - value) / (self.high - self.low or 1), 1)

    def line(self, values: Vector) -> str:
        return " ".join(self._points(values))

    def band(self, low: Vector, high: Vector) -> str:
        return " ".join([*self._points(low), *reversed(self._points(high))])

    def _points(self, values: Vector) -> list[str]:
        across = np.linspace(0, self.width, len(values))
        stride = -(-len(values) // _MOST_POINTS)
        kept = zip(across[::stride], np.clip(values, self.low, self.high)[::stride], strict=True)
        return [f"{x:.1f},{self.y(value)}" for x, value in kept]


# Some calm rows to compare with, and not so many in all that the onset is squeezed.
_LEAD_IN, _MOST_ROWS = 60, 400
_WIDTH, _HEIGHT = 520, 52


@dataclass(frozen=True, kw_only=True)
class Trend:
    """In SVG coordinates. `lines` are its unbroken stretches, and `scale` its top and bottom."""

    tag: str
    excursion: str
    lines: list[str]
    band: tuple[float, float]
    scale: tuple[str, str]


def trends_of(diagnosis: Diagnosis, event: Event) -> dict[str, Any]:
    """None without the readings, as at a server, or if the event began before them."""
    later = diagnosis.later
    if later is None or not len(later.stamps) or event.first < later.stamps[0]:
        return {"trends": []}
    first, last = np.searchsorted(later.stamps, [event.first, event.last]).tolist()
    start = max(first - _LEAD_IN, 0)
    stop = min(last + _LEAD_IN, start + _MOST_ROWS, len(later.stamps))
    normal, readings = diagnosis.normal.sites[event.root].tags, later.readings.get(event.root, {})
    return {
        "trends": [
            _trend(
                tag,
                x[start:stop],
                normal[tag],
                _excursion(x[start:first], x[first : last + 1], normal[tag]),
            )
            for tag in event.sensors
            if (x := readings.get(tag)) is not None and tag in normal
        ],
        "span": [
            _WIDTH * (min(row, stop - 1) - start) / max(stop - start - 1, 1)
            for row in (first, last)
        ],
        "ticks": ticks(diagnosis, later.stamps[start:stop]),
    }


def ticks(diagnosis: Diagnosis, stamps: Indices) -> list[tuple[float, str, str]]:
    """Each label of a time axis: its place from 0 to 1, its text and its anchor."""
    anchors = {0.0: "start", 0.5: "middle", 1.0: "end"} if len(stamps) else {}
    return [
        (place, diagnosis.moment(stamps[round(place * (len(stamps) - 1))]), anchor)
        for place, anchor in anchors.items()
    ]


def _excursion(before: Vector, during: Vector, normal: NormalTag) -> str:
    before, during = before[~np.isnan(before)], during[~np.isnan(during)]
    usual = f"normally {normal.low:.4g}" + f" to {normal.high:.4g}" * (normal.high > normal.low)
    if not len(during):
        return f"no reading; {usual}"
    level = float(np.median(before)) if len(before) else normal.mean
    if len(during) > 1 and not np.ptp(during):
        return f"stood at {during[0]:.4g}, after {level:.4g}; {usual}"
    furthest = during[np.argmax(np.abs(during - level))]
    return f"went from {level:.4g} to {furthest:.4g} ({furthest - level:+.4g}); {usual}"


def _trend(tag: str, values: Vector, normal: NormalTag, excursion: str) -> Trend:
    known = np.flatnonzero(~np.isnan(values))
    low, high = values[known].min(initial=normal.low), values[known].max(initial=normal.high)
    frame, across = Frame(_WIDTH, _HEIGHT, low, high), np.linspace(0, _WIDTH, len(values))
    return Trend(
        tag=tag,
        excursion=excursion,
        lines=[
            " ".join(f"{across[row]:.1f},{frame.y(values[row])}" for row in stretch)
            for stretch in np.split(known, 1 + np.flatnonzero(np.diff(known) > 1))
        ],
        band=(frame.y(normal.high), frame.y(normal.low)),
        scale=(f"{high:.4g}", f"{low:.4g}"),
    )


# These keep the page short enough to read. The tables have them all.
_MOST_EVENTS, _MOST_NEWEST, _MOST_NOTICES = 12, 6, 20
_COLUMNS = 600


def events_section(diagnosis: Diagnosis, newest_first: bool) -> dict[str, Any]:
    verdict, rows = diagnosis.verdict, len(diagnosis.verdict.stamps)
    present = present_events(diagnosis)
    ranked = sorted(present, key=lambda x: (x.id in diagnosis.accepted, -x.peak))
    groups = {"": ranked[:_MOST_EVENTS]}
    if newest_first:
        newest = sorted(verdict.events, key=lambda x: (not x.is_open, -x.first))
        newest = newest[: max(_MOST_NEWEST, sum(event.is_open for event in newest))]
        others = [event for event in ranked if event not in newest][: _MOST_EVENTS - _MOST_NEWEST]
        groups = {"The open and the newest events": newest, "The largest before them": others}
    # The highest score of each column of the chart, so that no short alarm is lost.
    columns = block_edges(rows, _COLUMNS)[:-1]
    peaks = np.maximum.reduceat(verdict.scores, columns, axis=1)
    unseen = ~np.logical_or.reduceat(verdict.known, columns, axis=1)
    return {
        "headline": headline(diagnosis),
        "assurance": assurance(diagnosis),
        "timeline": {
            process: (
                np.log10(1 + own),
                [np.array([x.start, x.stop]) / len(own) for x in runs_in(gaps)],
            )
            for process, own, gaps in zip(verdict.processes, peaks, unseen, strict=True)
        },
        "spans": [
            (*np.searchsorted(verdict.stamps, [x.first, x.last + 1]) / max(rows, 1), x)
            for x in present
        ],
        "ticks": ticks(diagnosis, verdict.stamps),
        "groups": {
            title: [_shown(diagnosis, event) for event in events]
            for title, events in groups.items()
            if events
        },
        "strongest": [event_sentence(diagnosis, x) for x in ranked[:_MOST_EVENTS]],
        "left_out": len(verdict.events) - sum(map(len, groups.values())),
        "notices": (notices := notice_sentences(diagnosis))[:_MOST_NOTICES],
        "more_notices": len(notices[_MOST_NOTICES:]),
        "sensitivity": diagnosis.normal.sensitivity(verdict.false_alarms).to_dict("records"),
        "measures": diagnosis.measures(),
        "warnings": diagnosis.warnings,
    }


def _shown(diagnosis: Diagnosis, event: Event) -> dict[str, Any]:
    sentence = event_sentence(diagnosis, event)
    is_urgent = event.firm and event.id not in diagnosis.accepted
    return {
        "event": event,
        "sentence": sentence,
        "is_urgent": is_urgent,
        **trends_of(diagnosis, event),
    }
