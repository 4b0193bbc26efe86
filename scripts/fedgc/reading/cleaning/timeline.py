"""From logs to even rows without holes: which rows and which columns make the record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Vector
from fedgc.core.errors import FedGCError
from fedgc.reading.cleaning.holding import Held, hold_forward
from fedgc.reading.cleaning.tracks import Track
from fedgc.reading.clocks.grid import Grid, build_grid, is_steady
from fedgc.reading.clocks.parsing import Scale
from fedgc.reading.clocks.periods import unwanted_rows
from fedgc.reading.clocks.units import (
    NO_TIME,
    distinct_times,
    read_duration,
    spell_duration,
    usual_interval,
)
from fedgc.reading.logs import Log
from fedgc.reading.names import selected
from fedgc.reading.notes import Notes, listing
from fedgc.reading.settings import ReadingSettings

Mask = NDArray[np.bool_]

# Columns with holes are given up before the record shrinks below this share of its rows.
_ROWS_TO_KEEP = 2 / 3
_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class Timeline:
    """The rows that are used. `time`, `step` and `segment` are as in `Record`."""

    values: dict[str, Vector]
    time: Indices
    step: Indices
    segment: Indices
    interval: float
    rows_left_out: dict[str, int]
    values_held: dict[str, int]
    labels: dict[str, Mask] = field(default_factory=dict)


def build_timeline(
    logs: list[Log],
    tracks: list[Track],
    scale: Scale,
    processes: Mapping[str, Sequence[str]],
    settings: ReadingSettings,
    notes: Notes,
) -> Timeline:
    logged = distinct_times([track.time for track in tracks])
    grid = _grid(tracks, logged, scale, settings, notes)
    reasons = {**unwanted_rows(grid, scale, settings), "labelled as attack": _attacks(logs, grid)}
    between, opens_file = _file_breaks(logs, grid)
    wanted = ~np.any([between, *reasons.values()], axis=0)
    stretch = np.cumsum(~wanted | opens_file | np.append(False, ~wanted[:-1]))
    held = _held(tracks, grid, stretch, settings)
    has_sample = np.diff(np.searchsorted(logged, grid.time, side="right"), prepend=0) > 0
    complete = _complete_rows(held, wanted, processes, notes)

    is_joined = complete[1:] & complete[:-1] & (np.diff(grid.step) == 1) & ~opens_file[1:]
    used = np.append(False, is_joined) | np.append(is_joined, False)
    reasons |= {"in a hole too long to hold": ~complete, "alone between two breaks": ~used}
    left_out = _counted(reasons, has_sample & ~between)
    filled = {name: int(used[column.filled].sum()) for name, column in held.items()}
    lost = wanted & has_sample & ~used
    _report_losses(held, filled, int(used.sum()), int(lost.sum()), grid, notes)
    rows = slice(None) if used.all() else used
    return Timeline(
        values={name: held.pop(name).values[rows] for name in list(held)},
        time=grid.time[rows],
        step=grid.step[rows] - grid.step[used.argmax()],
        segment=np.cumsum(~np.append(False, is_joined)[rows]) - 1,
        interval=grid.interval,
        rows_left_out=left_out,
        values_held={name: count for name, count in filled.items() if count},
    )


def timeline_as_logged(
    logs: list[Log], tracks: list[Track], scale: Scale, settings: ReadingSettings, notes: Notes
) -> Timeline:
    """Every row that has a reading, with NaN in the holes, and with the rows of attacks."""
    grid = _grid(tracks, distinct_times([track.time for track in tracks]), scale, settings, notes)
    between, opens_file = _file_breaks(logs, grid)
    wanted = ~np.any([between, *unwanted_rows(grid, scale, settings).values()], axis=0)
    held = _held(tracks, grid, stretch := np.cumsum(~wanted | opens_file), settings)
    rows = wanted & ~np.all([np.isnan(column.values) for column in held.values()], axis=0)
    labels = {"": attack[rows]} if (attack := _attacks(logs, grid))[rows].any() else {}
    for name in {name for log in logs for name in log.labels} if labels else ():
        own = [replace(log, attack=log.labels[name]) for log in logs if name in log.labels]
        labels[name] = _attacks(own, grid)[rows]
    step = grid.step[rows]
    segment = stretch[rows] + step - np.arange(len(step))
    values = {name: held.pop(name).values[rows] for name in list(held)}
    return Timeline(values, grid.time[rows], step, segment, grid.interval, {}, {}, labels)


def _grid(
    tracks: list[Track], logged: Indices, scale: Scale, settings: ReadingSettings, notes: Notes
) -> Grid:
    resample = read_duration(settings.resample, "reading.resample") if settings.resample else None
    if resample and scale is Scale.ROWS and not settings.interval:
        raise FedGCError(
            "reading.resample needs a clock, and the files have none. "
            "Give reading.interval, or remove reading.resample."
        )
    columns = [(track.time, values) for track in tracks for values in track.values.values()]
    time, values = max(columns, key=lambda column: np.count_nonzero(~np.isnan(column[1])))
    busiest = logged if scale is Scale.ROWS else time[~np.isnan(values)]
    # Rows that only note an event stand between the samples, and must not shift them.
    if is_steady(busiest) and np.diff(logged).min() < usual_interval(busiest) / 2:
        logged = distinct_times([time[~np.isnan(values)] for time, values in columns])
    return build_grid(logged, busiest, resample, settings.max_hold, len(columns), notes)


def _attacks(logs: list[Log], grid: Grid) -> Mask:
    """The rows into which an attack falls, or over which its label is held."""
    result = np.zeros(len(grid.time) + 1, dtype=bool)
    for log in (log for log in logs if log.attack.any()):
        rows = np.flatnonzero(log.time != NO_TIME)
        rows = rows[np.argsort(log.time[rows], kind="stable")]
        time, attack = log.time[rows], log.attack[rows]
        latest = np.searchsorted(time, grid.time, side="right") - 1
        result[:-1] |= attack[latest] & (latest >= 0) & (grid.time <= time[-1])
        places = np.searchsorted(grid.time, time[attack])
        is_near = np.append(grid.time, time[-1])[places] - time[attack] <= grid.interval
        result[places[is_near]] = True
    return result[:-1]


def _file_breaks(logs: list[Log], grid: Grid) -> tuple[Mask, Mask]:
    """The rows between files that do not overlap, and the first row of each later one."""
    times: dict[str, list[Indices]] = {}
    for log in logs:
        times.setdefault(log.table.source, []).append(log.time[log.time != NO_TIME])
    spans = sorted((t.min(), t.max()) for t in map(np.concatenate, times.values()))
    between, opens = np.zeros((2, len(grid.time) + 1), dtype=bool)
    end = spans[0][1]
    for first, last in spans[1:]:
        if first > end:
            row = np.searchsorted(grid.time, first)
            between[np.searchsorted(grid.time, end, side="right") : row] = opens[row] = True
        end = max(end, last)
    return between[:-1], opens[:-1]


def _held(
    tracks: list[Track], grid: Grid, stretch: Indices, settings: ReadingSettings
) -> dict[str, Held]:
    held = {}
    for track in tracks:
        chosen = selected(settings.on_change or (), list(track.values))
        for name in list(track.values):
            on_change = None if settings.on_change is None else name in chosen
            # Popping lets go of each column as soon as its successor exists.
            values = track.values.pop(name)
            held[name] = hold_forward(
                track.time, values, grid, stretch, settings.max_hold, on_change
            )
    return held


def _complete_rows(
    held: dict[str, Held], wanted: Mask, processes: Mapping[str, Sequence[str]], notes: Notes
) -> Mask:
    """The wanted rows without a hole, once the emptiest columns are taken out of `held`."""
    holes = {name: np.isnan(column.values) & wanted for name, column in held.items()}
    counts = {name: np.count_nonzero(rows) for name, rows in holes.items()}
    # A constant column goes in any case, so its holes must not cost rows.
    for name in filter(counts.get, counts):
        if len(known := held[name].values[wanted & ~holes[name]]) and np.ptp(known) == 0:
            notes.dropped[name] = "constant"
            del held[name]
    fullest = [
        min(own, key=counts.__getitem__)
        for columns in processes.values()
        if (own := [name for name in columns if name in held])
    ]
    complete = wanted & ~np.any([holes[name] for name in fullest], axis=0)
    enough = _ROWS_TO_KEEP * complete.sum()
    sparse = []
    for name in sorted((name for name in held if counts[name]), key=counts.__getitem__):
        if np.count_nonzero(remaining := complete & ~holes[name]) >= enough:
            complete = remaining
        else:
            sparse.append(name)
            notes.dropped[name] = f"missing in {counts[name] / wanted.sum():.0%} of the rows"
            del held[name]
    if sparse:
        notes.warnings.append(
            f"{listing(sparse)}: left out, as the holes would cost over a third of the rows. To "
            "keep such a column, choose its period with reading.start and reading.end, or list it "
            "in reading.on_change if it is logged only when it changes."
        )
    return complete


def _counted(reasons: dict[str, Mask], rows: Mask) -> dict[str, int]:
    """How many of the rows each reason leaves out; a row counts for the first that applies."""
    counts = {}
    for reason, applies in reasons.items():
        if count := int((rows & applies).sum()):
            counts[reason] = count
        rows = rows & ~applies
    return counts


def _report_losses(
    held: dict[str, Held], filled: dict[str, int], used: int, lost: int, grid: Grid, notes: Notes
) -> None:
    if on_change := [name for name, column in held.items() if column.on_change]:
        notes.decisions.append(
            f"{listing(on_change)}: taken as logged on change, and held until the next value."
        )
    if stale := [name for name, count in filled.items() if count > _NOTABLE_SHARE * used]:
        notes.warnings.append(
            f"{listing(stale)}: over a tenth of the values are held from earlier samples. If a tag "
            f"is sampled less often than every {spell_duration(grid.interval)}, it seems to lag, "
            "which can look like a link: set reading.resample to its interval. To split the record "
            "at every hole, set reading.max_hold to 0."
        )
    if lost > _NOTABLE_SHARE * (used + lost):
        notes.warnings.append(
            f"Holes cost {lost:,} of {used + lost:,} rows. See reading.max_hold, reading.on_change "
            "and reading.resample."
        )
