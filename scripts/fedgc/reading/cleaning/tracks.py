"""Putting the logs on one clock, with one value for each tag and instant."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedgc.core.arrays import Indices, Mask, Vector
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import NO_TIME, distinct_times, read_duration, usual_interval
from fedgc.reading.cleaning.numbers import BAD, common_unit, read_numbers
from fedgc.reading.cleaning.placeholders import placeholders_in
from fedgc.reading.clocks.parsing import UNDATED, ClockScale
from fedgc.reading.logs import Log
from fedgc.reading.names import selected
from fedgc.reading.notes import DataSource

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
