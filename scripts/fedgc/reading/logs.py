"""From files to logs: tags with their instants and labels, the same for wide and long tables.

Putting the logs on one clock, with one value for each tag and instant.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fedgc.core.arrays import Indices, Mask, Vector, block_slices
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import NO_TIME, distinct_times, read_duration, usual_interval
from fedgc.reading.bad_values import placeholders_in, without_bad_values
from fedgc.reading.cells import BAD, CellKind, Table, common_unit, in_one_unit, read_numbers
from fedgc.reading.column_roles import (
    VALUE_NAME,
    Roles,
    attack_rows,
    combined,
    find_roles,
    is_label,
    new_batches,
    spellings,
    split_by_clocks,
)
from fedgc.reading.files import read_tables
from fedgc.reading.header import CLOCK_NAME
from fedgc.reading.names import file_prefix, selected, tidy
from fedgc.reading.notes import COLUMN_LIMIT, DataSource
from fedgc.reading.time_columns import counted_on, find_clock, onto_first_pass, without_unset_dates
from fedgc.reading.timestamps import (
    UNDATED,
    ClockScale,
    read_clock,
    settle_dates,
    to_utc,
    without_repeated_hours,
    zone_named,
)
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
    COLUMN_LIMIT.check(log.table.source, (int(tags.max()) + 1) * len(roles.values))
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


# Two exports of one sample may be rounded differently. This is in standard deviations.
_SAME_VALUE = 0.01
# A clock that was set back repeats a small share of the times. More suggests two machines.
_MOST_CONFLICTS = 0.2
_AS_KEYS = (
    "If the rows come from different sensors or machines, list the columns that name them in "
    "reading.tag_columns"
)
_TELL_APART = f"{_AS_KEYS}, or the words that tell their files apart in reading.file_prefixes."


@dataclass(frozen=True)
class Track:
    """Tags that share their instants, which are distinct and in order."""

    time: Indices
    values: dict[str, Vector]

    def times_of(self, *names: str) -> Indices:
        """The instants at which any of these tags was logged."""
        return self.time[~np.all([np.isnan(self.values[name]) for name in names], axis=0)]


def on_one_clock(logs: list[Log], used: set[str], source: DataSource) -> list[Log]:
    """The logs that are needed. Those without dates follow each other, or run side by side."""
    logs = [log for log in logs if used & log.table.columns.keys() or log.labels[""].any()]
    if not (logs := [log for log in logs if (log.time != NO_TIME).any()]):
        raise FedGCError(
            f"{source}: no row has a time. Name the clock in reading.clock_columns, "
            "or set that to [] to take the rows as they come."
        )
    scales = {log.scale: log.table.source for log in logs}
    if scales.keys() == {ClockScale.UTC, ClockScale.OFFSET}:
        return [replace(log, scale=ClockScale.OFFSET) for log in logs]
    if len(scales) > 1:
        (plain, source), *_, (_, other) = sorted(scales.items(), key=lambda item: item[0].value)
        lack, cure = {
            ClockScale.ROWS: ("no clock", "Name it in reading.clock_columns, or set that to []"),
            ClockScale.ELAPSED: (
                "no dates",
                "Export it with dates, or set reading.clock_columns to []",
            ),
            ClockScale.LOCAL: ("no time zone", "Set reading.time_zone to its zone"),
        }[plain]
        raise FedGCError(f"{source} has {lack}, so it cannot be joined with {other}. {cure}.")
    (scale,) = scales
    if scale not in UNDATED:
        return logs
    files = defaultdict(list)
    for log in logs:
        files[log.table.source.name].append(log)
    tags = [used & {name for log in own for name in log.table.columns} for own in files.values()]
    if set.intersection(*tags):
        return list(_one_after_another(files.values(), source))
    if scale is ClockScale.ROWS or sum(map(len, tags)) > len(set.union(*tags)):
        raise FedGCError(
            f"{listing(files)} have different columns, and no dates to join them by. "
            "Export them with dates and times, or as one table."
        )
    return logs


def _one_after_another(files: Iterable[list[Log]], source: DataSource) -> Iterator[Log]:
    """A file whose clock does not go on from the last one's is moved there, after a break."""
    # One row has no interval of its own.
    given = source.settings.interval and read_duration(source.settings.interval, "reading.interval")
    end, interval = NO_TIME, given or source.recall("pace", "interval") or 0
    for logs in files:
        time = distinct_times([log.time for log in logs])
        shift = end + 2 * round(interval) - time[0] if time[0] <= end else 0
        for log in logs:
            opens = log.opens | ((log.time == time[0]) & (shift > 0))
            yield replace(log, time=log.time + shift * (log.time != NO_TIME), opens=opens)
        end = time[-1] + shift
        interval = usual_interval(time) if len(time) > 1 or not interval else interval


def merge_logs(logs: list[Log], names: Sequence[str], source: DataSource) -> list[Track]:
    """The named tags. Those that hold text or nothing are dropped."""
    groups: dict[tuple[int, ...], dict[str, Vector]] = defaultdict(dict)
    marked, texts, empty = [], [], []
    angles = selected(source.settings.angles, names)
    for name in names:
        tables = {n: log.table for n, log in enumerate(logs) if name in log.table.columns}
        unit = common_unit(tables.values(), name, source)
        parts = [v for t in tables.values() if (v := read_numbers(t, name, unit)) is not None]
        if len(parts) < len(tables):
            texts.append(name)
        elif not np.isfinite(values := np.concatenate([[], *parts])).any():
            empty.append(name)
        else:
            codes = [] if source.settings.keep_placeholders else placeholders_in(values)
            # Just west of north is far from the other readings, and real.
            if codes := [c for c in codes if not (name in angles and 0 <= c <= 360)]:
                values[np.isin(values, codes)] = BAD
                marked.append(f"{name} ({listing(f'{code:.10g}' for code in codes)})")
            groups[tuple(tables)][name] = values
    if marked:
        source.called(listing(marked)).warn_of_loss(
            "these values lie far outside the others, and were taken as placeholders for no "
            "reading. If they are real, set reading.keep_placeholders to true."
        )
    if words := listing(source.notes.words):
        source.notes.warn_of_loss(
            f"Words among numbers were taken as holes: {words}. If that is right, list them in "
            "reading.missing_values."
        )
    source.leave_out(texts, "text, not numbers", f"most cells are text, not numbers. {_AS_KEYS}.")
    source.leave_out(empty, "empty", "no cell holds a value. Check the export.")
    # A column without any reading hides no more than one that was never logged.
    source.notes.incomplete.update(texts)
    source.notes.conventions["unseen"] = empty
    return [_in_order([logs[n] for n in own], values, source) for own, values in groups.items()]


def _in_order(logs: list[Log], values: dict[str, Vector], source: DataSource) -> Track:
    time = np.concatenate([log.time for log in logs])
    if time[0] != NO_TIME and (time[1:] > time[:-1]).all():
        return Track(time, values)
    source = source.called(listing(dict.fromkeys(log.table.source.name for log in logs)))
    source.note("the rows were sorted by the clock, and any that repeat a time were merged.")
    rows = np.argsort(time, kind="stable")[np.count_nonzero(time == NO_TIME) :]
    instants, starts = np.unique(time[rows], return_index=True)
    owners = np.repeat(np.arange(len(logs)), [len(log.time) for log in logs])
    if np.count_nonzero(np.diff(owners[rows[starts]])) > len(logs) + len(starts) / 3:
        source.warn(f"these take turns in time, and were merged. {_TELL_APART}")
    conflicts = np.zeros(len(starts), dtype=bool)
    for name in values:
        values[name], differs = _one_per_instant(values[name][rows], starts, source)
        conflicts |= differs
    if conflicts.any():
        pair = rows[starts[conflicts.argmax()] + np.arange(2)]
        places = [logs[owners[r]].table.place(r - np.searchsorted(owners, owners[r])) for r in pair]
        _report_conflicts(places, owners[pair[0]] == owners[pair[1]], conflicts, source)
    return Track(instants, values)


def _one_per_instant(values: Vector, starts: Indices, source: DataSource) -> tuple[Vector, Mask]:
    """The value that the rows of each instant agree on, and where they do not."""
    good = np.isfinite(values)
    numbers = np.where(good, values, np.nan)
    low, high = np.fmin.reduceat(numbers, starts), np.fmax.reduceat(numbers, starts)
    tolerance = _SAME_VALUE * values[good].std() if good.any() else 0
    differs = high - low > tolerance + 1e-12 * np.abs(high)
    totals, counts = (np.add.reduceat(x, starts) for x in (np.nan_to_num(numbers), 1.0 * good))
    low[differs] = totals[differs] / counts[differs] if source.settings.resample else BAD
    if source.is_later and not source.settings.resample:
        # What is appended must not change a row that has been checked.
        first = np.minimum.reduceat(np.where(good, np.arange(len(good)), len(good)), starts)
        low = np.append(values, np.nan)[first]
    low[np.isnan(low) & np.logical_or.reduceat(np.isinf(values), starts)] = BAD
    return low, differs


def _report_conflicts(
    places: list[str], is_one_log: bool, conflicts: Mask, source: DataSource
) -> None:
    fact = (
        f"{' and '.join(places)} have the same time but different values, "
        f"as at {conflicts.sum():,} of {len(conflicts):,} times."
    )
    if source.settings.resample:
        source.notes.warnings.append(f"{fact} Those values were averaged. {_TELL_APART}")
    elif conflicts.mean() <= _MOST_CONFLICTS:
        fate = "The first were used" if source.is_later else "Those values were taken as missing"
        cause = "The clock may have been set back: if for daylight saving, set reading.time_zone."
        source.notes.warn_of_loss(f"{fact} {fate}. {cause}")
    else:
        cure = (
            "If the clock is too coarse or was set back, name a better one in "
            "reading.clock_columns, or set that to [] and give reading.interval."
        )
        raise FedGCError(f"{fact} {_TELL_APART} {cure if is_one_log else 'Or list only one file.'}")
