"""From files to logs: tags with their instants and labels, the same for wide and long tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fedgc.core.arrays import Indices, Mask, block_slices
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import NO_TIME
from fedgc.reading import limits
from fedgc.reading.cleaning.batches import new_batches
from fedgc.reading.cleaning.labels import attack_rows, is_label
from fedgc.reading.cleaning.numbers import in_one_unit
from fedgc.reading.cleaning.quality import without_bad_values
from fedgc.reading.clocks.finding import find_clock
from fedgc.reading.clocks.order import settle_dates
from fedgc.reading.clocks.parsing import UNDATED, ClockScale, read_clock
from fedgc.reading.clocks.restarts import counted_on, onto_first_pass, without_unset_dates
from fedgc.reading.clocks.zones import to_utc, without_repeated_hours, zone_named
from fedgc.reading.formats.cells import CellKind
from fedgc.reading.formats.files import read_tables
from fedgc.reading.formats.layout import CLOCK_NAME
from fedgc.reading.formats.table import Table
from fedgc.reading.keys import combined, spellings
from fedgc.reading.names import file_prefix, tidy
from fedgc.reading.notes import DataSource
from fedgc.reading.roles import VALUE_NAME, Roles, find_roles, split_by_clocks
from fedgc.settings import ReadingSettings

_UNIT = re.compile(r"(?i)(eng(ineering)?)?.?(units?(.of.measure(ment)?)?|uom|einheit)")


@dataclass(frozen=True)
class Log:
    """Tags that were logged together, with the rows in the file's order.

    Attributes
    ----------
    table : the tags' cells, without clock and labels
    time : (rows,) microseconds, or NO_TIME
    labels : (rows,) for each label by its name, and under "" for any of them
    opens : (rows,) those that do not follow on from the rows before, as in a new batch
    """

    table: Table
    scale: ClockScale
    time: Indices
    labels: Mapping[str, Mask]
    opens: Mask

    def renamed(self, names: Mapping[str, str]) -> Self:
        """With only these tags, under their new names."""
        columns = {new: self.table.columns[old] for old, new in names.items()}
        return replace(self, table=replace(self.table, columns=columns))


def read_logs(files: Sequence[Path], source: DataSource) -> list[Log]:
    if len(label_files := source.settings.label_files) > len(files):
        raise FedGCError(
            f"reading.label_files lists {len(label_files)} files for {len(files)} data files. "
            "They are paired in order, so remove the extra ones."
        )
    parts = [
        (table, _clock_of(table), label_files[number : number + 1])
        for number, path in enumerate(files)
        for whole in read_tables(path, source)
        for table in split_by_clocks(whole)
    ]
    clocks = [read_clock(table, names) for table, names, _ in parts]
    times = settle_dates(clocks, source)
    every = zip(parts, clocks, times, strict=True)
    logs = [log for part, clock, time in every for log in _logs_of(*part, clock.scale, time)]
    return _named_alike(logs, source.known.get("columns", ()))


def name_of_file(table: Table) -> str:
    source = table.source.name
    return tidy(table.about["sheet"] if ", sheet " in source else Path(source).stem)


def _logs_of(
    table: Table, clock: list[str], label_files: Sequence[str], scale: ClockScale, time: Indices
) -> Iterator[Log]:
    source, roles = table.source, find_roles(table, clock, time, scale not in UNDATED)
    if NO_TIME in time and len(lines := table.lines[(time == NO_TIME) & table.filled_rows()]):
        source.warn_of_loss(f"there is no time in lines {listing(lines)}, which were left out.")
    series = combined([np.zeros_like(time), *(spellings(table, key)[1] for key in roles.keys)])
    opens = np.zeros(len(time), bool)
    if scale is ClockScale.ELAPSED:
        time, opens = counted_on(table, time, series)
    elif scale is not ClockScale.ROWS:
        time = without_unset_dates(table, time)
    for name in roles.batches:
        opens |= new_batches(table, name, time)
    long = f"long, with tags in {listing(roles.keys)} and values in {listing(roles.values)}"
    prefix = file_prefix(source.name, source.settings.file_prefixes)
    source.notes.dropped |= {prefix + name: what for name, what in roles.bookkeeping.items()}
    source.notes.files[source.name] = {
        "file": source.name,
        **table.about,
        "decimal_mark": table.decimal_mark,
        "layout": long if roles.keys else "wide",
        "rows": len(table.lines),
        "clock": clock,
        "labels": [*roles.labels, *label_files],
        "quality_columns": list(roles.quality),
    }
    labels = {name: attack_rows(table, [name]) for name in roles.labels}
    marked = [np.zeros(len(time), bool), *(_labels_from(file, table) for file in label_files)]
    labels[""] = np.any([*marked, *labels.values()], axis=0)
    log = Log(without_bad_values(table, roles.quality), scale, time, labels, opens)
    names = {name: name for name in roles.values}
    # A lone "Value" takes the name of its file.
    if len(lone := [*names.keys() - roles.bookkeeping]) == 1 and VALUE_NAME.fullmatch(lone[0]):
        names = {lone[0]: name_of_file(table)}
    logs = map(_labels_apart, _by_tag(log, roles, series)) if roles.keys else [log.renamed(names)]
    for log in map(_on_a_sound_clock, logs):
        yield log.renamed({name: prefix + name for name in log.table.columns})


def _clock_of(table: Table) -> list[str]:
    if table.source.settings.clock_columns is not None:
        return table.named("clock_columns")
    names, hinted = find_clock(table), list(filter(CLOCK_NAME.search, table.columns))
    for before in table.source.known.get("tables", ()):
        # A later file may add a date to what was the whole clock.
        if before["clock"] and {*before["clock"]} <= {*table.columns}:
            return names if {*names} > {*before["clock"]} else list(before["clock"])
    if table.source.settings.time_format:
        return names or hinted[:1] or list(table.columns)[:1]
    if hinted and not names:
        table.source.warn(
            f"{hinted[0]} was not recognised as a clock, so the rows were taken as they come, "
            "oldest first. Give reading.time_format, or set reading.clock_columns to []."
        )
    return names


def _labels_from(path: str, data: Table) -> Mask:
    table = read_tables(Path(path), replace(data.source, settings=ReadingSettings()))[0]
    if len(table.lines) != len(data.lines):
        raise FedGCError(
            f"{path} has {len(table.lines):,} labels, and {data.source} has {len(data.lines):,} "
            "rows. They are aligned by row: list reading.label_files in the order of files."
        )
    names = [name for name in table.columns if is_label(table, name)]
    return attack_rows(table, names or [n for n in table.columns if table.sample(n)][-1:])


def _by_tag(log: Log, roles: Roles, tags: Indices) -> Iterator[Log]:
    keys = [spellings(log.table, key) for key in roles.keys]
    limits.FILE_COLUMNS.check(log.table.source, (int(tags.max()) + 1) * len(roles.values))
    order = np.argsort(tags, kind="stable")
    units = [
        n for n, kind in log.table.kinds.items() if kind is CellKind.TEXT and _UNIT.fullmatch(n)
    ]
    ordered = log.table.only([*roles.values, *units]).take(order)
    for part in sorted(block_slices(np.bincount(tags)), key=lambda part: order[part.start]):
        rows = order[part]
        if name := "_".join(filter(None, (words[codes[rows[0]]] for words, codes in keys))):
            cells = {column: whole[part] for column, whole in ordered.columns.items()}
            table = replace(log.table, columns=cells, lines=log.table.lines[rows])
            if units and len(roles.values) == 1:
                cells[roles.values[0]] = in_one_unit(table, roles.values[0], cells[units[0]], name)
            names = {v: f"{name}_{v}" if len(roles.values) > 1 else name for v in roles.values}
            # Without a clock, each tag counts its own rows.
            time = log.time[: len(rows)] if log.scale is ClockScale.ROWS else log.time[rows]
            labels = {"": log.labels[""][rows]}
            yield Log(table, log.scale, time, labels, log.opens[rows]).renamed(names)


def _labels_apart(log: Log) -> Log:
    """A long table may hold its label as one more tag."""
    labels = [name for name in log.table.columns if is_label(log.table, name)]
    if labels and log.table.source.settings.label_columns is None:
        log.table.source.note(f"the tag {labels[0]} was taken as a label.")
        log = replace(log, labels={"": log.labels[""] | attack_rows(log.table, labels)})
    return log.renamed({name: name for name in log.table.columns if name not in labels})


def _on_a_sound_clock(log: Log) -> Log:
    if log.scale is ClockScale.LOCAL and (zone := log.table.source.settings.time_zone):
        log = replace(log, scale=ClockScale.UTC, time=to_utc(log.table, log.time, zone_named(zone)))
    elif log.scale is ClockScale.LOCAL:
        log = replace(log, time=without_repeated_hours(log.table, log.time))
    return log if log.scale in UNDATED else replace(log, time=onto_first_pass(log.table, log.time))


def _named_alike(logs: list[Log], known_names: Sequence[str]) -> list[Log]:
    """With each name as the first file spells it, unless letter case tells two columns apart."""
    first = {name.casefold(): name for name in known_names}
    result = []
    for log in logs:
        names: dict[str, str] = {}
        for name in log.table.columns:
            known = first.setdefault(name.casefold(), name)
            is_apart = known in log.table.columns or known in names.values() or name in known_names
            names[name] = name if is_apart else known
        result.append(log.renamed(names))
    return result
