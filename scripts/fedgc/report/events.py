"""The report's section on events: what the monitor found in new data.

`events_section` gathers what the template events.html shows: a timeline of each process's score,
a sentence on each of the main events, and the trends of each event's tags in their own units.

All of the report's own charts are inline SVG, which keeps the page small and its names searchable.
`ChartArea` turns values into SVG coordinates, for this section and for the others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector, find_runs
from fedgc.core.regression import block_edges
from fedgc.monitor.diagnosis import (
    Diagnosis,
    event_sentence,
    headline,
    notice_sentences,
    present_events,
    sensitivity_sentence,
    stop_sentences,
)
from fedgc.monitor.model import TagSummary
from fedgc.monitor.root_cause import Event
from fedgc.reading.stop_summary import with_how_to_overrule

# These limits keep the page short enough to read. The CSV files hold every event and notice.
_MAX_EVENTS = 12
_MAX_NEWEST_EVENTS = 6
_MAX_NOTICES = 20

# A line gets about one point for each pixel. More points would only make the file larger.
_MAX_POINTS = 600

# A trend includes this many rows before and after its event, for comparison.
_CONTEXT_ROWS = 60
# With more rows than this in a trend, the event's onset would be too narrow to see.
_MAX_TREND_ROWS = 400
# This is a trend's size in pixels, which events.html also relies on.
_TREND_WIDTH = 520
_TREND_HEIGHT = 52


@dataclass(frozen=True)
class ChartArea:
    """The plotting area of an SVG chart, with its size in pixels.

    Values run from `low` at the bottom to `high` at the top. A series spans the whole width.
    """

    width: float
    height: float
    low: float
    high: float

    def y(self, value: float) -> float:
        """Return the vertical coordinate of a value."""
        return round(self.height * (self.high - value) / (self.high - self.low or 1), 1)

    def line(self, values: Vector) -> str:
        """Return the points of a polyline through the values, which are clipped to the area."""
        return " ".join(self._points(values))

    def band(self, low: Vector, high: Vector) -> str:
        """Return the points of the polygon between two series."""
        return " ".join([*self._points(low), *reversed(self._points(high))])

    def _points(self, values: Vector) -> list[str]:
        stride = math.ceil(len(values) / _MAX_POINTS)
        across = np.linspace(0, self.width, len(values))[::stride]
        clipped = np.clip(values, self.low, self.high)[::stride]
        return [f"{x:.1f},{self.y(value)}" for x, value in zip(across, clipped, strict=True)]


@dataclass(frozen=True, kw_only=True)
class EventTrend:
    """The chart of one tag's readings around an event.

    Attributes
    ----------
    tag : str
        The tag's name.
    excursion : str
        What the tag did during the event, in words.
    lines : list of str
        The points of a polyline for each run of readings without a gap.
    band : (float, float)
        The vertical coordinates of the top and the bottom of the tag's normal range.
    scale : (str, str)
        The labels of the top and the bottom of the chart.
    """

    tag: str
    excursion: str
    lines: list[str]
    band: tuple[float, float]
    scale: tuple[str, str]


def shaded_spans(spans: Matrix) -> Matrix:
    """Prepare spans, each a start and an end as fractions of a chart's width, to be shaded.

    They are cut to the chart, and widened to a pixel if they are narrower. Those that then overlap
    are merged, so that hundreds of stops neither darken the shade nor swell the page.
    """
    pixels = np.zeros(_MAX_POINTS, bool)
    for start, end in spans:
        if end >= 0 and start <= 1:
            first = int(np.clip(round(start * _MAX_POINTS), 0, _MAX_POINTS - 1))
            pixels[first : max(round(end * _MAX_POINTS), first + 1)] = True
    return np.reshape([(run.start, run.stop) for run in find_runs(pixels)], (-1, 2)) / _MAX_POINTS


def events_section(diagnosis: Diagnosis, newest_first: bool) -> dict[str, Any]:
    """Gather everything that events.html and glance.html show of a diagnosis.

    The largest events come first, and accepted ones last. With `newest_first`, which suits the
    history of a running plant, the open and the newest events come before those.
    """
    verdict = diagnosis.verdict
    present = present_events(diagnosis)
    largest = sorted(present, key=lambda event: (event.id in diagnosis.accepted, -event.peak))
    # A trip or a reading out of range has a small score however grave it is, so some come first.
    first = [x for x in largest if x.kind and x.id not in diagnosis.accepted][: _MAX_EVENTS // 2]
    largest = [*first, *(event for event in largest if event not in first)]
    title = "The events: trips and readings out of range, and then the largest" if first else ""
    groups = {title: largest[:_MAX_EVENTS]}
    if newest_first:
        groups = _group_newest_first(verdict.events, largest)

    # Each event's start and end are given as fractions of the timeline's width.
    spans = []
    for event in present:
        rows = np.searchsorted(verdict.stamps, [event.first, event.last + 1])
        start, end = rows / max(len(verdict.stamps), 1)
        spans.append((start, end, event))

    notices = notice_sentences(diagnosis)
    return {
        "headline": headline(diagnosis),
        "assurance": sensitivity_sentence(diagnosis),
        "timeline": _score_timelines(diagnosis),
        "spans": spans,
        "stops": with_how_to_overrule(stop_sentences(diagnosis)),
        "stopped": {x: _stopped_spans(diagnosis, x, verdict.stamps) for x in verdict.processes},
        "ticks": _time_ticks(diagnosis, verdict.stamps),
        "groups": {
            title: [_event_entry(diagnosis, event) for event in events]
            for title, events in groups.items()
            if events
        },
        "strongest": [event_sentence(diagnosis, event) for event in largest[:_MAX_EVENTS]],
        "left_out": len(verdict.events) - sum(map(len, groups.values())),
        "notices": notices[:_MAX_NOTICES],
        "more_notices": len(notices[_MAX_NOTICES:]),
        "sensitivity": diagnosis.normal.sensitivity(verdict.false_alarms).to_dict("records"),
        "measures": diagnosis.measures(),
        "warnings": diagnosis.warnings,
    }


def _group_newest_first(events: Sequence[Event], largest: list[Event]) -> dict[str, list[Event]]:
    """Choose all open events and the newest ones, and then the `largest` of the others."""
    by_age = sorted(events, key=lambda event: (not event.is_open, -event.first))
    open_count = sum(event.is_open for event in events)
    newest = by_age[: max(_MAX_NEWEST_EVENTS, open_count)]
    others = [event for event in largest if event not in newest]
    return {
        "The open and the newest events": newest,
        "The largest before them": others[: _MAX_EVENTS - _MAX_NEWEST_EVENTS],
    }


def _score_timelines(diagnosis: Diagnosis) -> dict[str, tuple[Vector, list[Vector]]]:
    """Return each process's ``log10(1 + score)`` over time, and its spans without a reading.

    A point of the line is the highest score in its block of rows, so that no short alarm is lost.
    A span is a start and an end, as fractions of the timeline's width.
    """
    verdict = diagnosis.verdict
    starts = block_edges(len(verdict.stamps), _MAX_POINTS)[:-1]
    peaks = np.maximum.reduceat(verdict.scores, starts, axis=1)
    is_missing = ~np.logical_or.reduceat(verdict.known, starts, axis=1)
    timelines = {}
    for process, scores, missing in zip(verdict.processes, peaks, is_missing, strict=True):
        gaps = [np.array([run.start, run.stop]) / len(scores) for run in find_runs(missing)]
        timelines[process] = (np.log10(1 + scores), gaps)
    return timelines


def _stopped_spans(diagnosis: Diagnosis, process: str, stamps: Indices) -> Matrix:
    """Return the spans to shade as the process's stops, in a chart of the rows at these stamps."""
    ends = [(x.start, x.end + 1) for x in diagnosis.verdict.stops if x.process == process]
    rows = np.searchsorted(stamps, np.reshape(ends, (-1, 2)))
    return shaded_spans(rows[rows[:, 1] > rows[:, 0]] / max(len(stamps), 1))


def _time_ticks(diagnosis: Diagnosis, stamps: Indices) -> list[tuple[float, str, str]]:
    """Label the start, the middle and the end of a time axis.

    A tick consists of its place from 0 to 1, its text, and its SVG text anchor.
    """
    anchors = {0.0: "start", 0.5: "middle", 1.0: "end"} if len(stamps) else {}
    return [
        (place, diagnosis.moment(stamps[round(place * (len(stamps) - 1))]), anchor)
        for place, anchor in anchors.items()
    ]


def _event_entry(diagnosis: Diagnosis, event: Event) -> dict[str, Any]:
    """Gather what the page shows of one event."""
    return {
        "event": event,
        "sentence": event_sentence(diagnosis, event),
        "is_urgent": event.firm and event.id not in diagnosis.accepted,
        **_event_trends(diagnosis, event),
    }


def _event_trends(diagnosis: Diagnosis, event: Event) -> dict[str, Any]:
    """Chart the event's tags around its time, with the event's span in pixels and a time axis.

    There are no trends if the readings are not at hand, as at a server, or if the event began
    before the first of them.
    """
    data = diagnosis.later
    if data is None or not len(data.stamps) or event.first < data.stamps[0]:
        return {"trends": []}
    first, last = np.searchsorted(data.stamps, [event.first, event.last]).tolist()
    start = max(first - _CONTEXT_ROWS, 0)
    stop = min(last + _CONTEXT_ROWS, start + _MAX_TREND_ROWS, len(data.stamps))

    normal = diagnosis.normal.sites[event.root].tags
    readings = data.readings.get(event.root, {})
    trends = []
    for tag in event.sensors:
        values = readings.get(tag)
        if values is None or tag not in normal:
            continue
        excursion = _describe_excursion(values[start:first], values[first : last + 1], normal[tag])
        trends.append(_chart_trend(tag, values[start:stop], normal[tag], excursion))

    steps = max(stop - start - 1, 1)
    return {
        "trends": trends,
        "span": [_TREND_WIDTH * (min(row, stop - 1) - start) / steps for row in (first, last)],
        "ticks": _time_ticks(diagnosis, data.stamps[start:stop]),
        "stopped": _stopped_spans(diagnosis, event.root, data.stamps[start:stop]),
    }


def _describe_excursion(before: Vector, during: Vector, normal: TagSummary) -> str:
    """Say how far a tag moved during an event from its median before, and give its normal range."""
    before = before[~np.isnan(before)]
    during = during[~np.isnan(during)]
    usual = f"normally {normal.low:.4g}"
    if normal.high > normal.low:
        usual += f" to {normal.high:.4g}"
    if not len(during):
        return f"no reading; {usual}"
    level = float(np.median(before)) if len(before) else normal.mean
    if len(during) > 1 and not np.ptp(during):
        return f"stood at {during[0]:.4g}, after {level:.4g}; {usual}"
    furthest = during[np.argmax(np.abs(during - level))]
    return f"went from {level:.4g} to {furthest:.4g} ({furthest - level:+.4g}); {usual}"


def _chart_trend(tag: str, values: Vector, normal: TagSummary, excursion: str) -> EventTrend:
    """Chart a tag's readings on a scale that covers both them and its normal range."""
    known = np.flatnonzero(~np.isnan(values))
    low = values[known].min(initial=normal.low)
    high = values[known].max(initial=normal.high)
    area = ChartArea(_TREND_WIDTH, _TREND_HEIGHT, low, high)
    across = np.linspace(0, _TREND_WIDTH, len(values))
    runs = np.split(known, 1 + np.flatnonzero(np.diff(known) > 1))
    return EventTrend(
        tag=tag,
        excursion=excursion,
        lines=[" ".join(f"{across[row]:.1f},{area.y(values[row])}" for row in run) for run in runs],
        band=(area.y(normal.high), area.y(normal.low)),
        scale=(f"{high:.4g}", f"{low:.4g}"),
    )
