"""From later rows or messages to written and printed events, for ``diagnose`` and ``combine``."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from fedgc.core.storage import write_text
from fedgc.monitor.diagnosis import (
    Diagnosis,
    assurance,
    event_sentence,
    headline,
    notice_sentences,
    present_events,
)
from fedgc.monitor.history import (
    History,
    Index,
    Rows,
    append_scores,
    diagnosis_of,
    lapsed,
    locked,
    recent_diagnosis,
    remarks,
    with_accepted,
)
from fedgc.monitor.new_data import Later, LaterNotes
from fedgc.monitor.plant_model import Normal, State
from fedgc.monitor.server import Verdict
from fedgc.monitor.server_model import interval_between
from fedgc.outputs import EVENT_FILES, SCORE_FILES, claim_folder, write_events, write_scores
from fedgc.pipeline.logs import printable
from fedgc.plant import Plant
from fedgc.report.page import render_events
from fedgc.settings import DiagnoseSettings

_PAGE = "events.html"
_MOST_LINES = 15
_NEW_EVENT = 3


def claim_outputs(options: argparse.Namespace, inputs: Sequence[Path]) -> None:
    if folder := _output(options):
        claim_folder(folder, [*EVENT_FILES, *SCORE_FILES, _PAGE], inputs, options.force)
    if options.history:
        claim_folder(options.history, [*EVENT_FILES, "scores.csv", _PAGE], inputs, options.force)


def judge_rows(
    plant: Plant, rows: Rows, settings: DiagnoseSettings, options: argparse.Namespace
) -> int:
    """Returns the exit status."""
    normal, links = plant.learned(), plant.firm_pairs()
    work: Callable[..., tuple[Verdict, State]]
    if isinstance(rows, Later):
        command, work, later, notes = "diagnose", Normal.check, rows, rows.notes
    else:
        command, work, later, notes = "combine", Normal.judge, None, LaterNotes(zone=rows.zone)
        normal = replace(normal, sites={})
    if not options.history:
        verdict, _ = work(normal, rows, settings, links, State())
        diagnosis = Diagnosis(verdict=verdict, normal=normal, notes=notes, later=later)
        return _tell(diagnosis, plant, options, [])
    wanted = Index(
        command=command, processes=plant.processes, is_dated=rows.is_dated, zone=rows.zone
    )
    with locked(options.history):
        history = History(options.history, wanted)
        normal = replace(normal, sites=with_accepted(normal.sites, history.index))
        interval = interval_between(normal.server, rows.stamps, rows.is_dated)
        plant.save(history.model_path)
        added = history.add(
            rows, interval, lambda part, state: work(normal, part, settings, links, state)
        )
        notes = added.rows.notes if later else notes
        notes = notes.with_warning(*remarks(added), *lapsed(normal.sites, history.index))
        written = append_scores(history, normal)
        write_history(history, plant, normal, notes)
        stamps = added.rows.stamps
        first = stamps[added.seen] if added.seen < len(stamps) else stamps[-1] + interval
        diagnosis = diagnosis_of(history, normal, notes, first, stamps[-1])
        status = _tell(diagnosis, plant, options, history.index.told)
        # Last of all, so that the next call raises the alert that a killed one could not.
        history.commit(written=written, told=sorted({*history.index.told, *_firm(diagnosis)}))
        return status


def write_history(history: History, plant: Plant, normal: Normal, notes: LaterNotes) -> None:
    recent = recent_diagnosis(history, normal, notes)
    write_events(recent, history.folder)
    write_text(history.folder / _PAGE, render_events(recent, plant, newest_first=True))


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def _output(options: argparse.Namespace) -> Path | None:
    """The folder for this call's own tables, if they are wanted beside the history's."""
    if not options.history:
        return options.output or Path()
    is_apart = options.output and options.output.resolve() != options.history.resolve()
    return options.output if is_apart else None


def _firm(diagnosis: Diagnosis) -> dict[str, int]:
    """Each firm event's id, by what it keeps even if rows are checked again."""
    events = (x for x in diagnosis.verdict.events if x.firm and x.id not in diagnosis.accepted)
    return {f"{event.first} {event.root}": event.id for event in events}


def _tell(diagnosis: Diagnosis, plant: Plant, options: argparse.Namespace, told: list[str]) -> int:
    if folder := _output(options):
        write_scores(diagnosis, folder)
        write_events(diagnosis, folder)
        write_text(folder / _PAGE, render_events(diagnosis, plant))
    warn(diagnosis.warnings)
    known = set(told)
    new = {number for key, number in _firm(diagnosis).items() if key not in known}
    shown = new | {event.id for event in present_events(diagnosis)}
    events = [event for event in diagnosis.verdict.events if event.id in shown]
    largest = sorted(events, key=lambda x: (x.id not in new, -x.peak))[:_MOST_LINES]
    lines = [
        f"Event {event.id}. {event_sentence(diagnosis, event)}"
        for event in sorted(largest, key=lambda x: x.first)
    ]
    if len(events) > _MOST_LINES:
        lines.append(f"And {len(events) - _MOST_LINES:,} smaller events.")
    lines += (notices := notice_sentences(diagnosis))[:_MOST_LINES]
    if len(notices) > _MOST_LINES:
        lines.append(f"And {len(notices) - _MOST_LINES:,} more tags, in notices.csv.")
    place = options.history or folder or Path()
    lines += [assurance(diagnosis)]
    lines += [f"{headline(diagnosis)} Wrote {place / 'events.csv'} and {place / _PAGE}."]
    print(*map(printable, lines), sep="\n", flush=True)
    return _NEW_EVENT if new and options.exit_code else 0
