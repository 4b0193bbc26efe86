"""What the page shows of a diagnosis."""

from typing import Any

import numpy as np

from fedgc.core.arrays import runs_in
from fedgc.core.regression import block_edges
from fedgc.monitor.diagnosis import (
    Diagnosis,
    assurance,
    event_sentence,
    headline,
    notice_sentences,
    present_events,
)
from fedgc.monitor.root_cause import Event
from fedgc.report.trends import ticks, trends_of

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
