"""Putting the logs on one clock, with one value for each tag and instant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Vector
from fedgc.core.errors import FedGCError
from fedgc.reading.cleaning.numbers import BAD, common_unit, read_numbers
from fedgc.reading.cleaning.placeholders import placeholders_in
from fedgc.reading.clocks.parsing import Scale
from fedgc.reading.clocks.units import NO_TIME, distinct_times, usual_interval
from fedgc.reading.logs import Log
from fedgc.reading.notes import Notes, listing
from fedgc.reading.settings import ReadingSettings

# Two exports of one sample may be rounded differently. This is in standard deviations.
_SAME_VALUE = 0.01
_MOST_CONFLICTS = 0.2
_TELL_APART = (
    "If the rows come from different sensors or machines, list the columns that name them in "
    "reading.tag_columns, or give each its own columns."
)


@dataclass(frozen=True)
class Track:
    """Tags that share their instants, which are distinct and in order."""

    time: Indices
    values: dict[str, Vector]


def on_one_clock(logs: list[Log], used: set[str]) -> tuple[list[Log], Scale]:
    """Logs with dates stay where they are. Those without follow each other, or run side by side."""
    scales = {log.scale: log.table.source for log in logs}
    if scales.keys() == {Scale.UTC, Scale.OFFSET}:
        return logs, Scale.OFFSET
    if len(scales) > 1:
        (plain, source), *_, (_, other) = sorted(scales.items(), key=lambda item: item[0].value)
        lack, cure = {
            Scale.ROWS: ("no clock", "Name it in reading.clock_columns, or set that to []"),
            Scale.ELAPSED: ("no dates", "Export it with dates, or set reading.clock_columns to []"),
            Scale.LOCAL: ("no time zone", "Set reading.time_zone to its zone"),
        }[plain]
        raise FedGCError(f"{source} has {lack}, so it cannot be joined with {other}. {cure}.")
    (scale,) = scales
    if scale not in (Scale.ROWS, Scale.ELAPSED):
        return logs, scale
    files = defaultdict(list)
    for log in logs:
        files[log.table.source].append(log)
    tags = [used & {name for log in own for name in log.table.columns} for own in files.values()]
    if set.intersection(*tags):
        return _one_after_another(list(files.values())), scale
    if scale is Scale.ROWS or sum(map(len, tags)) > len(set.union(*tags)):
        raise FedGCError(
            f"{listing(files)} have different columns, and no dates to join them by. "
            "Export them with dates and times, or as one table."
        )
    return logs, scale


def _one_after_another(files: list[list[Log]]) -> list[Log]:
    result, start = [], 0
    for logs in files:
        time = distinct_times([log.time for log in logs])
        shift = start - time[0]
        result += [
            replace(log, time=np.where(log.time == NO_TIME, NO_TIME, log.time + shift))
            for log in logs
        ]
        start = time[-1] + shift + 2 * round(usual_interval(time))
    return result


def merge_logs(
    logs: list[Log], names: Sequence[str], settings: ReadingSettings, notes: Notes
) -> list[Track]:
    """The named tags. Those that hold text or nothing are dropped."""
    groups: dict[tuple[int, ...], dict[str, Vector]] = defaultdict(dict)
    marked = []
    for name in names:
        tables = {n: log.table for n, log in enumerate(logs) if name in log.table.columns}
        unit = common_unit(tables.values(), name)
        read = (read_numbers(table, name, settings, unit) for table in tables.values())
        parts = [values for values in read if values is not None]
        if len(parts) < len(tables):
            notes.dropped[name] = "text, not numbers"
        elif not any(np.isfinite(values).any() for values in parts):
            notes.dropped[name] = "empty"
        else:
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
            if codes := [] if settings.keep_placeholders else placeholders_in(values):
                values[np.isin(values, codes)] = BAD
                marked.append(f"{name} ({listing(f'{code:g}' for code in codes)})")
            groups[tuple(tables)][name] = values
    if marked:
        notes.warnings.append(
            f"{listing(marked)}: these values repeat far outside the others, and were taken as "
            "placeholders for no reading. If they are real, set reading.keep_placeholders to true."
        )
    if texts := [name for name in names if notes.dropped.get(name) == "text, not numbers"]:
        notes.warnings.append(
            f"{listing(texts)}: left out, as most cells are text, not numbers. If such a column "
            "names the sensor or machine of each row, list it in reading.tag_columns."
        )
    return [
        _in_order([logs[number] for number in numbers], values, settings, notes)
        for numbers, values in groups.items()
    ]


def _in_order(
    logs: list[Log], values: dict[str, Vector], settings: ReadingSettings, notes: Notes
) -> Track:
    time = np.concatenate([log.time for log in logs])
    if time[0] != NO_TIME and (time[1:] > time[:-1]).all():
        return Track(time, values)
    sources = listing(dict.fromkeys(log.table.source for log in logs))
    rows = np.flatnonzero(time != NO_TIME)
    if (np.diff(time[rows]) < 0).any():
        notes.decisions.append(f"{sources}: the rows were put in the order of the clock.")
    rows = rows[np.argsort(time[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(time[rows], prepend=time[rows[0]] - 1))
    owners = np.repeat(np.arange(len(logs)), [len(log.time) for log in logs])
    if np.count_nonzero(np.diff(owners[rows[starts]])) > len(logs) + len(starts) / 3:
        notes.warnings.append(f"{sources} take turns in time, and were merged. {_TELL_APART}")
    conflicts = np.zeros(len(starts), dtype=bool)
    for name in values:
        values[name] = values[name][rows]
        if len(starts) < len(rows):
            values[name], differs = _one_per_instant(values[name], starts, bool(settings.resample))
            conflicts |= differs
    if conflicts.any():
        first = rows[starts[conflicts.argmax()] + np.arange(2)]
        _report_conflicts(logs, first, conflicts.sum(), len(starts), settings, notes)
    elif len(starts) < len(rows):
        notes.decisions.append(f"{sources}: rows that repeat a time were merged.")
    return Track(time[rows[starts]], values)


def _one_per_instant(
    values: Vector, starts: Indices, average: bool
) -> tuple[Vector, NDArray[np.bool_]]:
    """The value that the rows of each instant agree on, and where they do not."""
    good = np.isfinite(values)
    numbers = np.where(good, values, np.nan)
    low, high = np.fmin.reduceat(numbers, starts), np.fmax.reduceat(numbers, starts)
    differs = high - low > (_SAME_VALUE * values[good].std() if good.any() else 0)
    differs &= ~np.isclose(low, high, rtol=1e-12, atol=0)
    if average:
        totals = np.add.reduceat(np.where(good, values, 0), starts)
        low[differs] = totals[differs] / np.add.reduceat(good, starts, dtype=int)[differs]
    else:
        low[differs] = BAD
    low[np.isnan(low) & np.logical_or.reduceat(np.isinf(values), starts)] = BAD
    return low, differs


def _report_conflicts(
    logs: list[Log],
    rows: Indices,
    conflicts: int,
    instants: int,
    settings: ReadingSettings,
    notes: Notes,
) -> None:
    starts = np.cumsum([0, *(len(log.time) for log in logs)])
    owners = np.searchsorted(starts, rows, side="right") - 1
    places = [logs[n].table.place(row - starts[n]) for n, row in zip(owners, rows, strict=True)]
    fact = (
        f"{places[0]} and {places[1]} have the same time but different values, "
        f"as at {conflicts:,} of {instants:,} times."
    )
    if settings.resample:
        notes.warnings.append(f"{fact} Those values were averaged. {_TELL_APART}")
    elif conflicts <= _MOST_CONFLICTS * instants:
        notes.warnings.append(
            f"{fact} Those values were taken as missing. If the cause is daylight saving, "
            "set reading.time_zone."
        )
    elif owners[0] != owners[1]:
        raise FedGCError(f"{fact} {_TELL_APART} Otherwise list only one of the files.")
    else:
        raise FedGCError(
            f"{fact} {_TELL_APART} If the clock has lost its seconds, set reading.clock_columns "
            "to [] and give reading.interval."
        )
