"""The monitor's commands.

``fedgc diagnose`` checks new files against a saved model, and prints and writes the events.
``fedgc combine`` reports the same way, through `check_and_report`, for the sites' scores.
``fedgc accept`` takes an event or a period of a history as normal, or takes that back.
"""

import argparse
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgc.cli.options import (
    add_force_flag,
    add_monitor_flags,
    add_set_flag,
    given_settings,
    print_warnings,
    time_or_row,
    with_set_hint,
)
from fedgc.core.messages import FedGCError, join_first, printable
from fedgc.core.storage import find_matching_files, write_table, write_text
from fedgc.monitor.diagnosis import (
    Diagnosis,
    diagnose_rows,
    event_sentence,
    headline,
    notice_sentences,
    present_events,
    sensitivity_sentence,
    stop_sentences,
)
from fedgc.monitor.history import (
    History,
    accept_period,
    accepted_table,
    current_diagnosis,
    extend_history,
    finish_call,
    firm_event_keys,
    is_history,
    lock_history,
    open_history,
    undo_acceptance,
)
from fedgc.monitor.model import SiteModel
from fedgc.monitor.new_data import NewData, SiteModels, collect_new_data, diagnose_settings
from fedgc.monitor.server import load_monitor_file
from fedgc.monitor.server_model import PlantScores
from fedgc.outputs import (
    EVENT_FILES,
    SCORE_FILES,
    STOPS_FILE,
    claim_folder,
    write_events,
    write_scores,
    write_stops,
)
from fedgc.plant import Plant, load_plant
from fedgc.reading.stop_summary import with_how_to_overrule
from fedgc.report.page import render_events
from fedgc.settings import DiagnoseSettings, validate_config

_PAGE = "events.html"
# The files that `_write_findings` writes.
_FINDING_FILES = (*EVENT_FILES, STOPS_FILE, _PAGE)
# So many events are printed at most, and as many notices.
_MOST_LINES = 15
# The exit status for a new firm event, with --exit-code.
_NEW_EVENT_STATUS = 3


# fedgc diagnose


def add_diagnose_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="plant.npz", type=Path, help="from a run, or plant.save")
    add("files", metavar="FILE", nargs="+", help="data files or glob patterns")
    add("-o", "--output", type=Path, help="the folder to write to (default: this one)")
    add_monitor_flags(parser)
    for flag, which in ("--start", "first"), ("--end", "last"):
        add(flag, type=time_or_row, help=f"the {which} row to check: a time, or a number from 0")
    add("--label-files", metavar="FILE", nargs="+", default=[], help="labels, aligned by row")
    add_set_flag(parser)
    add_force_flag(parser)


def diagnose_command(options: argparse.Namespace) -> int:
    files = find_matching_files(options.files)
    labels = find_matching_files(options.label_files)
    claim_event_files(options, [options.model, *map(Path, [*files, *labels])])
    reading = {"label_files": labels} | given_settings(options)
    settings = diagnose_settings(vars(options), **reading)
    plant = load_plant(options.model)
    rows = read_new_files(files, plant.learned().own_models(), settings.reading)
    return check_and_report(plant, rows, settings, options)


def claim_event_files(options: argparse.Namespace, inputs: Sequence[Path]) -> None:
    """Make sure that the files that `check_and_report` will write may be replaced."""
    folder = _output_folder(options)
    if folder:
        claim_folder(folder, [*_FINDING_FILES, *SCORE_FILES], inputs, options.force)
    if options.history:
        claim_folder(options.history, [*_FINDING_FILES, "scores.csv"], inputs, options.force)


def read_new_files(files: list[str], models: SiteModels, reading: Mapping[str, Any]) -> NewData:
    """Read new data with these `reading` settings, and word any cure for the command line."""
    reading = validate_config({"reading": dict(reading)})["reading"]
    try:
        rows = collect_new_data(files, models, reading=reading)
    except FedGCError as error:
        raise FedGCError(with_set_hint(str(error))) from None
    notes = replace(rows.notes, warnings=list(map(with_set_hint, rows.notes.warnings)))
    return replace(rows, notes=notes)


def check_and_report(
    plant: Plant,
    rows: NewData | PlantScores,
    settings: DiagnoseSettings,
    options: argparse.Namespace,
) -> int:
    """Check readings or the sites' scores, write and print the events, and return the status."""
    normal = plant.learned()
    links = plant.firm_pairs()
    if not options.history:
        return _report(diagnose_rows(normal, rows, settings, links), plant, options, told=())
    command = "diagnose" if isinstance(rows, NewData) else "combine"
    with lock_history(options.history):
        history = open_history(options.history, command, plant.processes, rows)
        plant.save(history.model_path)
        update = extend_history(history, normal, rows, settings, links)
        _write_findings(update.recent, plant, history.folder, newest_first=True)
        status = _report(update.own, plant, options, history.index.told)
        finish_call(history, update)
    return status


def _output_folder(options: argparse.Namespace) -> Path | None:
    """Return the folder for this call's own tables, or None if a history's are all it wants."""
    if not options.history:
        return options.output or Path()
    is_apart = options.output and options.output.resolve() != options.history.resolve()
    return options.output if is_apart else None


def _write_findings(
    diagnosis: Diagnosis, plant: Plant, folder: Path, *, newest_first: bool
) -> None:
    write_events(diagnosis, folder)
    write_stops([diagnosis.stops], folder)
    write_text(folder / _PAGE, render_events(diagnosis, plant, newest_first))


def _report(
    diagnosis: Diagnosis, plant: Plant, options: argparse.Namespace, told: Collection[str]
) -> int:
    """Write and print a call's own results. `told` has the keys of the events reported before."""
    folder = _output_folder(options)
    if folder:
        write_scores(diagnosis, folder)
        _write_findings(diagnosis, plant, folder, newest_first=False)
    print_warnings(diagnosis.warnings)

    firm = firm_event_keys(diagnosis)
    new_ids = {firm[key] for key in firm.keys() - set(told)}
    lines = with_how_to_overrule(stop_sentences(diagnosis))
    lines += _event_lines(diagnosis, new_ids)
    notices = notice_sentences(diagnosis)
    lines += notices[:_MOST_LINES]
    if len(notices) > _MOST_LINES:
        lines.append(f"And {len(notices) - _MOST_LINES:,} more tags, in notices.csv.")
    place = options.history or folder or Path()
    lines.append(sensitivity_sentence(diagnosis))
    lines.append(f"{headline(diagnosis)} Wrote {place / 'events.csv'} and {place / _PAGE}.")
    print(*map(printable, lines), sep="\n", flush=True)
    return _NEW_EVENT_STATUS if new_ids and options.exit_code else 0


def _event_lines(diagnosis: Diagnosis, new_ids: set[int]) -> list[str]:
    """Describe this call's events in order of time. Of too many, the new and largest are kept."""
    shown_ids = new_ids | {event.id for event in present_events(diagnosis)}
    events = [event for event in diagnosis.verdict.events if event.id in shown_ids]
    kept = sorted(events, key=lambda x: (x.id not in new_ids, -x.peak))[:_MOST_LINES]
    kept.sort(key=lambda event: event.first)
    lines = [f"Event {event.id}. {event_sentence(diagnosis, event)}" for event in kept]
    if len(events) > _MOST_LINES:
        lines.append(f"And {len(events) - _MOST_LINES:,} smaller events.")
    return lines


# fedgc accept


def add_accept_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("history", metavar="HISTORY", type=Path, help="the folder that --history was given")
    add("event", metavar="EVENT", nargs="?", type=int, help="an id from its events.csv")
    add("--start", help="the first row of a period, as events.csv gives times or rows")
    add("--end", help="its last row; a date is the whole day")
    add("--undo", action="store_true", help="take that acceptance back, or else the latest")
    add_force_flag(parser)


def accept_command(options: argparse.Namespace) -> int:
    folder = options.history
    ends = options.start, options.end
    if not is_history(folder):
        raise FedGCError(f"{folder} is no history. Name the folder that --history was given.")
    ways_named = (options.event is not None) + (ends != (None, None))
    if ends.count(None) == 1 or ways_named > 1 or not (ways_named or options.undo):
        raise FedGCError("Give either an event's id from events.csv, or both --start and --end.")
    claim_folder(folder, ["accepted.csv", *_FINDING_FILES], [], options.force)

    with lock_history(folder):
        history = History(folder)
        if history.index.command == "combine":
            raise FedGCError(
                f"{folder} is a history of fedgc combine, which has no readings. Each owner "
                "accepts the period, with --start and --end, in the history of fedgc site."
            )
        axis = history.index.axis
        period = None if None in ends else axis.parse_period(*ends)
        event_id = options.event or 0
        plant = load_plant(history.model_path) if history.index.command == "diagnose" else None
        if options.undo:
            done = undo_acceptance(history, period, event_id)
        elif plant:
            done = accept_period(history, plant.learned().sites, period, event_id)
        else:
            model = load_monitor_file(history.model_path, SiteModel)
            done = accept_period(history, {model.process: model}, period, event_id)
        write_table(folder / "accepted.csv", accepted_table(history.index))
        if plant and plant.normal:
            diagnosis = current_diagnosis(history, plant.normal)
            _write_findings(diagnosis, plant, folder, newest_first=True)

    verb = "no longer count" if options.undo else "now count"
    print(
        f"The rows from {axis.format_period(done.first, done.last)} {verb} as normal in "
        f"{printable(join_first(done.rooms))}, for later calls with this model. "
        f"{folder / 'accepted.csv'} has the record."
    )
    return 0
