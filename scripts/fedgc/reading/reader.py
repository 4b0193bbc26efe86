"""From a data set's files to its record and its data card."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedgc.core.arrays import Vector
from fedgc.core.errors import FedGCError
from fedgc.reading import limits
from fedgc.reading.card import Origin, data_card
from fedgc.reading.cleaning.labels import is_label
from fedgc.reading.cleaning.screening import screened_record
from fedgc.reading.cleaning.timeline import Timeline, build_timeline, timeline_as_logged
from fedgc.reading.cleaning.tracks import Track, merge_logs, on_one_clock
from fedgc.reading.clocks.parsing import Scale
from fedgc.reading.clocks.units import NO_TIME, SECOND
from fedgc.reading.formats.cells import Kind
from fedgc.reading.formats.files import read_tables
from fedgc.reading.logs import Log, name_of_file, read_logs
from fedgc.reading.names import assign_columns, required, selected, tidy
from fedgc.reading.notes import Notes, listing
from fedgc.reading.record import Record
from fedgc.reading.settings import ReadingSettings

__all__ = ["ReadingSettings", "read_as_logged", "read_record"]

Processes = Mapping[str, Sequence[str]]

# Below this size, reading everything is about as quick as a look at the first rows.
_PREVIEW_FROM_BYTES = 10_000_000
_INPUTS = "(inputs)"


def read_record(
    files: Sequence[Path],
    processes: Processes,
    settings: ReadingSettings,
    readings: dict[str, Vector] | None = None,
    inputs: Sequence[str] = (),
) -> tuple[Record, dict[str, Any]]:
    """Read, clean and normalise. One process is enough, as at a site that sees only its own.

    `readings` gains every column of the record exactly as it was, in the file's units.
    The columns that `inputs` select belong to no process, whatever else selects them.
    """
    where, notes = listing(files, 3), Notes()
    _check_names_early(files, processes, settings, where)
    logs, described = read_logs(files, settings, notes)
    spoken_for = [n for t in described for n in (*t["clock"], *t["labels"], *t["quality_columns"])]
    assigned = _assign(logs, spoken_for, processes, settings, where, notes)
    assigned, acting = _without_inputs(logs, assigned, inputs, where, notes)
    logs, tracks, scale = _tracks(logs, assigned | acting, settings, where, notes)
    timeline = build_timeline(logs, tracks, scale, assigned | acting, settings, notes)
    given = {
        name: timeline.values.pop(name)
        for name in acting.get(_INPUTS, [])
        if name in timeline.values
    }
    _check_rows(timeline, limits.FEWEST_ROWS, where)
    if readings is not None:
        readings |= timeline.values
    has_dates = scale not in (Scale.ROWS, Scale.ELAPSED)
    clock = timeline.segment, timeline.step, timeline.time.astype("M8[us]") if has_dates else None
    record = screened_record(
        timeline.values, assigned, clock, settings.min_cross_correlation, notes
    )
    record = replace(record, inputs=given)
    _check_rows(timeline, len(record.columns) + 2, where)
    _remaining(assigned, where, notes)
    is_timed = scale is not Scale.ROWS or settings.interval
    origin = Origin(
        files=described,
        seconds_between_rows=timeline.interval / SECOND if is_timed else None,
        in_utc=scale is not Scale.LOCAL,
        rows_left_out=timeline.rows_left_out,
        values_held=timeline.values_held,
    )
    return record, data_card(record, origin, notes)


def read_as_logged(
    files: Sequence[Path], columns: Sequence[str], settings: ReadingSettings
) -> tuple[Timeline, Scale, list[str]]:
    """Those of the `columns` that the files have, unscreened, and the warnings."""
    where, notes = listing(files, 3), Notes()
    logs, _ = read_logs(files, settings, notes)
    notes.dropped.clear()
    if not (found := [name for name in columns if any(name in log.table.columns for log in logs)]):
        raise FedGCError(
            f"{where}: none of the model's columns ({listing(columns)}) is there. Export the same "
            "tags as for the normal rows, in the same form."
        )
    logs, tracks, scale = _tracks(logs, {"of the later rows": found}, settings, where, notes)
    return timeline_as_logged(logs, tracks, scale, settings, notes), scale, notes.warnings


def _check_names_early(
    files: Sequence[Path], processes: Processes, settings: ReadingSettings, where: str
) -> None:
    """Refuse a misspelt column or a broken file before minutes go into reading the others."""
    if sum(path.stat().st_size for path in files if path.is_file()) < _PREVIEW_FROM_BYTES:
        return
    tables = [t for path in files for t in read_tables(path, settings, Notes(), preview=True)]
    # A long table may first mention a tag on its last line, and a tag may be a number.
    if any(k is Kind.TEXT and not is_label(t, n) for t in tables for n, k in t.kinds.items()):
        return
    names = list(
        dict.fromkeys(n for table in tables for n in (*table.columns, name_of_file(table)))
    )
    for process, patterns in processes.items():
        for pattern in (p for p in patterns if not re.search(r"(^|\|)[\d\W]", p)):
            required(pattern, names, where, f"processes.{process}")


def _assign(
    logs: list[Log],
    spoken_for: list[str],
    processes: Processes,
    settings: ReadingSettings,
    where: str,
    notes: Notes,
) -> dict[str, list[str]]:
    names = list(dict.fromkeys(name for log in logs for name in log.table.columns))
    # A pattern that finds only the clock or a label is no misspelling, but it adds no sensor.
    patterns = {
        process: [p for p in own if not selected([p], spoken_for) or selected([p], names)]
        for process, own in processes.items()
    }
    assigned = assign_columns(patterns, names, where)
    owned = {name for columns in assigned.values() for name in columns}
    # A column that only looked like bookkeeping is a sensor if a process gives its exact name.
    for pattern in (pattern for own in patterns.values() for pattern in own):
        notes.dropped.pop(tidy(pattern), None)
    notes.dropped |= {name: "in no process" for name in names if name not in owned}
    for pattern in settings.ignore_columns:
        ignored = selected([pattern], names)
        notes.dropped |= dict.fromkeys(ignored, "listed in ignore_columns")
    for setting in ("ignore_columns", "on_change"):
        if unused := [p for p in getattr(settings, setting) or () if not selected([p], names)]:
            notes.warnings.append(f"reading.{setting}: no column matches {listing(unused)}.")
    if (count := len(owned - notes.dropped.keys())) > limits.SENSORS:
        raise FedGCError(
            f"{where}: the processes have {count:,} columns, and the limit is "
            f"{limits.SENSORS:,}. Narrow their patterns."
        )
    return assigned


def _without_inputs(
    logs: list[Log], assigned: Processes, inputs: Sequence[str], where: str, notes: Notes
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The processes, and the inputs as one more group if there are any."""
    names = list(dict.fromkeys(name for log in logs for name in log.table.columns))
    acting = list({name: 0 for each in inputs for name in required(each, names, where, "inputs")})
    for name in acting:
        if notes.dropped.get(name) == "in no process":
            del notes.dropped[name]
    rest = {process: [x for x in own if x not in acting] for process, own in assigned.items()}
    return rest, {_INPUTS: acting} if acting else {}


def _tracks(
    logs: list[Log], assigned: Processes, settings: ReadingSettings, where: str, notes: Notes
) -> tuple[list[Log], list[Track], Scale]:
    names = [name for columns in _remaining(assigned, where, notes).values() for name in columns]
    used = set(names)
    needed = [log for log in logs if used & log.table.columns.keys() or log.attack.any()]
    needed = [log for log in needed if (log.time != NO_TIME).any()]
    if not needed:
        raise FedGCError(
            f"{where}: no row has a time. Name the clock in reading.clock_columns, "
            "or set that to [] to take the rows as they come."
        )
    needed, scale = on_one_clock(needed, used)
    tracks = merge_logs(needed, names, settings, notes)
    _remaining(assigned, where, notes)
    # The cells are numbers now, and a large file should not be in memory twice.
    for log in logs:
        log.table.columns.clear()
    pa.default_memory_pool().release_unused()
    return needed, tracks, scale


def _remaining(assigned: Processes, where: str, notes: Notes) -> dict[str, list[str]]:
    """Each process's columns that have not been dropped."""
    for process, columns in assigned.items():
        if all(name in notes.dropped for name in columns):
            reasons = listing(f"{name} ({notes.dropped[name]})" for name in columns)
            raise FedGCError(
                f"{where}: process {process} has no usable column: "
                f"{reasons or 'what it matches is a clock, a label or in another process'}. "
                "Give it other columns, or remove it from processes."
            )
    return {p: [name for name in own if name not in notes.dropped] for p, own in assigned.items()}


def _check_rows(timeline: Timeline, needed: int, where: str) -> None:
    if len(timeline.time) < needed:
        losses = listing(f"{n:,} {reason}" for reason, n in timeline.rows_left_out.items())
        raise FedGCError(
            f"{where}: too few rows. {len(timeline.time):,} can be used, and at least {needed} are "
            "needed. "
            + (
                f"Left out: {losses}. Check that the files cover the same period, and the "
                "settings under reading."
                if losses
                else "Export a longer period."
            )
        )
