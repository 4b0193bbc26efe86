"""From a data set's files to its record and its data card.

Turning some of a record's columns, or a whole process, into inputs.

Inputs that a preset suggests. Nobody asked for them, so they must cost the record nothing.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedgc.core.arrays import Vector
from fedgc.core.messages import FedGCError, listing
from fedgc.reading.bad_values import centre_of, parts_of, without_wraps
from fedgc.reading.cells import CellKind
from fedgc.reading.column_roles import is_label
from fedgc.reading.files import read_tables
from fedgc.reading.logs import Log, Track, merge_logs, name_of_file, on_one_clock, read_logs
from fedgc.reading.names import Processes, assign_columns, required, selected, tidy
from fedgc.reading.notes import FEWEST_ROWS, DataSource, check_tags
from fedgc.reading.record import Record, data_card
from fedgc.reading.resample import build_timeline
from fedgc.reading.screening import screened_record
from fedgc.settings import ReadingSettings

__all__ = ["ReadingSettings", "read_record"]

# Below this size, reading everything is about as quick as a look at the first rows.
_PREVIEW_FROM_BYTES = 10_000_000
_INPUTS = "(inputs)"
IN_NO_PROCESS = "in no process"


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
    _check_names_early(files, processes, DataSource(listing(files, 3), settings, preview=True))
    source = DataSource(listing(files, 3), settings)
    logs, notes = read_logs(files, source), source.notes
    assigned, acting = _assign(logs, processes, inputs, source)
    groups = assigned | ({_INPUTS: acting} if acting else {})
    values, clock = build_timeline(*_tracks(logs, groups, source), groups, source)
    _check_rows(len(clock[0]), FEWEST_ROWS, source)
    centres = {name: centre_of(values[name]) for name in selected(settings.angles, list(values))}
    values, notes.conventions["angles"] = without_wraps(values, centres), centres
    for name, centre in centres.items():
        around = "goes right round, so its sine and cosine stand for it"
        source.note(f"{name} {around if centre is None else f'was kept within 180° of {centre}°'}.")
    assigned = {
        p: [n for name in own for n in parts_of(name, centres)] for p, own in assigned.items()
    }
    given = {n: values.pop(n) for name in acting for n in parts_of(name, centres) if n in values}
    if readings is not None:
        readings |= values
    record = screened_record(values, assigned, clock, settings.min_cross_correlation, notes)
    lost = {p: [name for name in own if name in notes.incomplete] for p, own in assigned.items()}
    record = replace(
        record,
        inputs=given,
        conventions={**notes.conventions, "settings": settings.lasting()},
        warnings=list(dict.fromkeys(notes.warnings)),
        left_out=list(dict.fromkeys(notes.left_out)),
        incomplete={process: own for process, own in lost.items() if own},
        in_utc=notes.in_utc,
        reach={n: rows for name, rows in notes.reach.items() for n in parts_of(name, centres)},
    )
    _check_rows(len(clock[0]), len(record.columns) + 2, source)
    _remaining(assigned, source)
    return record, data_card(record, notes)


def _check_names_early(files: Sequence[Path], processes: Processes, preview: DataSource) -> None:
    """Refuse a misspelt column or a broken file before minutes go into reading the others."""
    if sum(path.stat().st_size for path in files if path.is_file()) < _PREVIEW_FROM_BYTES:
        return
    tables = [table for path in files for table in read_tables(path, preview)]
    # A long table may first mention a tag on its last line, and a tag may be a number.
    if any(k is CellKind.TEXT and not is_label(t, n) for t in tables for n, k in t.kinds.items()):
        return
    names = list(dict.fromkeys(n for t in tables for n in (*t.columns, name_of_file(t))))
    for process, patterns in processes.items():
        for pattern in (p for p in patterns if not re.search(r"(^|\|)[\d\W]", p)):
            required(pattern, names, preview, f"processes.{process}")


def _assign(
    logs: list[Log], processes: Processes, inputs: Sequence[str], source: DataSource
) -> tuple[dict[str, list[str]], list[str]]:
    """Each process's columns, and the inputs."""
    names = list(dict.fromkeys(name for log in logs for name in log.table.columns))
    notes, roles = source.notes, ("clock", "labels", "quality_columns")
    notes.conventions["columns"] = names
    spoken_for = [name for file in notes.files.values() for role in roles for name in file[role]]
    # A pattern that finds only the clock or a label is no misspelling, but it adds no sensor.
    patterns = {
        process: [p for p in own if not selected([p], spoken_for) or selected([p], names)]
        for process, own in processes.items()
    }
    assigned = assign_columns(patterns, names, source)
    acting = list({name: 0 for each in inputs for name in required(each, names, source, "inputs")})
    owned = {name for columns in (*assigned.values(), acting) for name in columns}
    # A column that only looked like bookkeeping is used if a process gives its exact name.
    for pattern in (pattern for own in (*patterns.values(), inputs) for pattern in own):
        notes.dropped.pop(tidy(pattern), None)
    notes.dropped |= {name: IN_NO_PROCESS for name in names if name not in owned}
    ignored = selected(source.settings.ignore_columns, names)
    notes.dropped |= dict.fromkeys(ignored, "listed in ignore_columns")
    for key in ("ignore_columns", "on_change", "angles"):
        if unused := [p for p in getattr(source.settings, key) or () if not selected([p], names)]:
            notes.warnings.append(f"reading.{key}: no column matches {listing(unused)}.")
    assigned = {p: [name for name in own if name not in acting] for p, own in assigned.items()}
    groups = assigned | {_INPUTS: acting}
    check_tags(source, {p: len(own - notes.dropped.keys()) for p, own in groups.items()})
    return assigned, acting


def _tracks(
    logs: list[Log], assigned: Processes, source: DataSource
) -> tuple[list[Log], list[Track]]:
    used = set(names := _remaining(assigned, source))
    needed = on_one_clock(logs, used, source)
    tracks = merge_logs(needed, names, source)
    _remaining(assigned, source)
    # The cells are numbers now, and a large file should not be in memory twice.
    for log in logs:
        log.table.columns.clear()
    pa.default_memory_pool().release_unused()
    return needed, tracks


def _remaining(assigned: Processes, source: DataSource) -> list[str]:
    """The columns that have not been dropped. Each process must keep one."""
    dropped = source.notes.dropped
    for process, columns in assigned.items():
        if all(name in dropped for name in columns):
            reasons = listing(f"{name} ({dropped[name]})" for name in columns)
            raise FedGCError(
                f"{source}: process {process} has no usable column: "
                f"{reasons or 'what it matches is a clock, a label or in another process'}. "
                "Give it other columns, or remove it from processes."
            )
    return [name for columns in assigned.values() for name in columns if name not in dropped]


def _check_rows(rows: int, needed: int, source: DataSource) -> None:
    if rows < needed:
        losses = listing(f"{n:,} {reason}" for reason, n in source.notes.rows_left_out.items())
        cure = f"Left out: {losses}. Check the files' periods and the settings under reading."
        raise FedGCError(
            f"{source}: too few rows. {rows:,} can be used, and at least {needed} are needed. "
            + (cure if losses else "Export a longer period.")
        )


def with_inputs(record: Record, patterns: Sequence[str]) -> Record:
    """Each pattern is a process's name, or selects columns. A process with none left is gone."""
    assert record.scales is not None
    owned = {
        name: [*own, *record.set_aside.get(name, {})] for name, own in record.processes.items()
    }
    names = [column for own in owned.values() for column in own]
    chosen = {
        x for each in patterns if each not in owned for x in required(each, names, "fit", "inputs")
    }
    inputs, processes, set_aside, kept = dict(record.inputs), {}, {}, []
    places = iter(range(len(record.columns)))
    for process, used in record.processes.items():
        place = dict(zip(used, places, strict=False))
        aside = record.set_aside.get(process, {})
        acting = [name for name in owned[process] if process in patterns or name in chosen]
        for name in acting:
            label = f"{process}: {name}" if name in inputs else name
            if name in aside:
                inputs[label] = aside[name]
            else:
                mean, deviation = record.scales[place[name]]
                inputs[label] = mean + deviation * record.values[:, place[name]]
        if len(acting) < len(owned[process]) or not (acting or process in patterns):
            processes[process] = [name for name in used if name not in acting]
            set_aside[process] = {name: x for name, x in aside.items() if name not in acting}
            kept += [place[name] for name in processes[process]]
    index = np.array(kept, dtype=int)
    values, scales = record.values[:, index], record.scales[index]
    return replace(
        record,
        values=values,
        processes=processes,
        scales=scales,
        set_aside=set_aside,
        inputs=inputs,
        incomplete={
            process: [name for name in own if name not in chosen]
            for process, own in record.incomplete.items()
            if process in processes
        },
    )


_RISK = "What they drive can look like a link."


def read_with_spare_inputs(
    files: Sequence[Path], processes: Processes, settings: ReadingSettings, spare: Sequence[str]
) -> tuple[Record, dict[str, Any]]:
    """As `read_record`. The inputs are taken if no process has one, and the rows stay the same."""
    record, card = read_record(files, processes, settings)
    found = selected(spare, record.conventions["columns"])
    ignored = selected(settings.ignore_columns, found)
    if not found:
        card["decisions"].append(f"The files lack the preset's inputs, {listing(spare)}. {_RISK}")
    wanted = [name for name in found if name not in ignored]
    if {card["dropped"].get(name) for name in wanted} != {IN_NO_PROCESS}:
        return record, card
    try:
        fuller, its_card = read_record(files, processes, settings, inputs=wanted)
    except FedGCError as error:
        cause = f"reading them fails ({error})"
    else:
        if np.array_equal(fuller.values, record.values):
            its_card["decisions"].append("The inputs are the preset's. For none, set inputs to [].")
            return fuller, its_card
        cause = f"they change the record ({len(fuller.values):,} rows for {len(record.values):,})"
    warning = (
        f"{listing(wanted, 3)}: not taken as inputs, since {cause}. {_RISK} To insist on them, "
        "list them under inputs."
    )
    card["warnings"].append(warning)
    return replace(record, warnings=[*record.warnings, warning]), card
