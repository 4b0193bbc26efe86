"""From later rows or messages to written and printed events, for ``diagnose`` and ``combine``.

``fedgc diagnose``: check new files against a saved model.

``fedgc accept``: take an event or a period of a history as normal, or take that back.
"""

import argparse
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgc.cli.options import add_judging, add_settings, given_settings, time_or_row, with_hint
from fedgc.core.messages import FedGCError, listing
from fedgc.core.storage import write_table, write_text
from fedgc.core.time_axis import period_of
from fedgc.monitor.diagnosis import (
    Diagnosis,
    assurance,
    event_sentence,
    headline,
    notice_sentences,
    present_events,
)
from fedgc.monitor.history import (
    Accepted,
    History,
    Index,
    Models,
    Rows,
    accept,
    accepted_table,
    append_scores,
    diagnosis_of,
    index_path,
    lapsed,
    locked,
    recent_diagnosis,
    remarks,
    undo,
    with_accepted,
)
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import Later, LaterNotes, later_of_files
from fedgc.monitor.plant_model import Normal, State
from fedgc.monitor.server import Verdict, load_monitor_file
from fedgc.monitor.server_model import interval_between
from fedgc.outputs import (
    EVENT_FILES,
    SCORE_FILES,
    add_force,
    claim_folder,
    write_events,
    write_scores,
)
from fedgc.pipeline.datasets import matching_files
from fedgc.pipeline.logs import printable
from fedgc.plant import Plant, load_plant
from fedgc.report.page import render_events
from fedgc.settings import DiagnoseSettings, validated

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


def diagnose_command(options: argparse.Namespace) -> int:
    files, labels = map(matching_files, (options.files, options.label_files))
    claim_outputs(options, [options.model, *map(Path, [*files, *labels])])
    reading = {"label_files": labels} | given_settings(options)
    settings = DiagnoseSettings.of_section(vars(options), **reading)
    plant = load_plant(options.model)
    later = later_rows(files, plant.learned().own_models().values(), settings.reading)
    return judge_rows(plant, later, settings, options)


def later_rows(
    files: list[str], models: Collection[SiteNormal], chosen: Mapping[str, Any]
) -> Later:
    """Read the files as the models' own were read, but for the `chosen` settings."""
    reading = validated({"reading": dict(chosen)})["reading"]
    try:
        later = later_of_files(list(map(Path, files)), models, reading)
    except FedGCError as error:
        raise FedGCError(with_hint(str(error))) from None
    notes = replace(later.notes, warnings=list(map(with_hint, later.notes.warnings)))
    return replace(later, notes=notes)


def add_diagnose_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="plant.npz", type=Path, help="from a run, or plant.save")
    add("files", metavar="FILE", nargs="+", help="data files or glob patterns")
    add("-o", "--output", type=Path, help="the folder to write to (default: this one)")
    add_judging(parser)
    for flag, which in ("--start", "first"), ("--end", "last"):
        add(flag, type=time_or_row, help=f"the {which} row to check, as a time or a row's number")
    add("--label-files", metavar="FILE", nargs="+", default=[], help="labels, aligned by row")
    add_settings(parser)
    add_force(parser)


def accept_command(options: argparse.Namespace) -> int:
    folder, ends = options.history, (options.start, options.end)
    if not index_path(folder).is_file():
        raise FedGCError(f"{folder} is no history. Name the folder that --history was given.")
    ways = (options.event is not None) + (ends != (None, None))
    if ends.count(None) == 1 or ways > 1 or not (ways or options.undo):
        raise FedGCError("Give either an event's id from events.csv, or both --start and --end.")
    claim_folder(folder, ["accepted.csv", *EVENT_FILES, "events.html"], [], options.force)
    with locked(folder):
        history = History(folder)
        index, event = history.index, options.event or 0
        if index.command == "combine":
            raise FedGCError(
                f"{folder} is a history of fedgc combine, which has no readings. Each owner "
                "accepts the period, with --start and --end, in the history of fedgc site."
            )
        period = None if None in ends else period_of(*ends, index.is_dated, index.zone)
        plant = load_plant(history.model_path) if index.command == "diagnose" else None
        if options.undo:
            done = undo(history, period, event)
        elif plant:
            done = _accept(history, plant.learned().sites, period, event)
        else:
            model = load_monitor_file(history.model_path, SiteNormal)
            done = _accept(history, {model.process: model}, period, event)
        write_table(folder / "accepted.csv", accepted_table(history.index))
        if plant and (normal := plant.normal):
            normal = replace(normal, sites=with_accepted(normal.sites, history.index))
            write_history(history, plant, normal, LaterNotes())
    verdict = "no longer count" if options.undo else "now count"
    print(
        f"The rows from {index.period(done.first, done.last)} {verdict} as normal in "
        f"{printable(listing(done.rooms))}, for later calls with this model. "
        f"{folder / 'accepted.csv'} has the record."
    )
    return 0


def _accept(
    history: History, models: Models, period: tuple[int, int] | None, number: int
) -> Accepted:
    if period is None:
        server = history.latest_state().server
        events = {event.id: event for event in server.events} if server else {}
        if not (event := events.get(number)):
            raise FedGCError(
                f"{history.folder} has no event {number}. Give an id from its events.csv, or "
                "--start and --end."
            )
        period = event.first, event.last
        models = {process: models[process] for process in event.members}
    if not (done := accept(history, models, *period, number)):
        raise FedGCError(
            f"{history.folder} has no readings in that period. Check it, or first check the files "
            "that hold it into this history."
        )
    return done


def add_accept_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("history", metavar="HISTORY", type=Path, help="the folder that --history was given")
    add("event", metavar="EVENT", nargs="?", type=int, help="an id from its events.csv")
    add("--start", help="the first row of a period, as events.csv gives times or rows")
    add("--end", help="its last row; a date is the whole day")
    add("--undo", action="store_true", help="take that acceptance back, or else the latest")
    add_force(parser)
