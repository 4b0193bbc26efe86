"""From logs to even rows without holes: which rows and which columns make the record."""

from dataclasses import asdict

import numpy as np

from fedgc.core.arrays import Indices, Mask, Vector
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import NO_TIME, SECOND, distinct_times, spell_duration, usual_interval
from fedgc.reading.cleaning.holding import Held, hold_forward
from fedgc.reading.cleaning.screening import Clock
from fedgc.reading.cleaning.tracks import Track
from fedgc.reading.clocks.grid import Grid, build_grid, is_steady
from fedgc.reading.clocks.parsing import UNDATED, ClockScale
from fedgc.reading.clocks.periods import unwanted_rows
from fedgc.reading.logs import Log
from fedgc.reading.names import Processes
from fedgc.reading.notes import DataSource

# Columns with holes are given up before the record shrinks below this share of its rows.
_ROWS_TO_KEEP = 2 / 3
# A few held values are ordinary holes. Many make a tag seem to lag. The warning says "a tenth".
_NOTABLE_SHARE = 0.1
_ATTACK = "labelled as attack"


def build_timeline(
    logs: list[Log], tracks: list[Track], processes: Processes, source: DataSource
) -> tuple[dict[str, Vector], Clock]:
    """The columns and the clock of the rows that are used."""
    scale, notes = logs[0].scale, source.notes
    grid, logged = (
        find_grid(tracks, scale, source),
        distinct_times([track.time for track in tracks]),
    )
    reasons = unwanted_rows(grid, scale, source.settings)
    reasons[_ATTACK] = labelled_rows(logs, grid)
    between, opens_file = file_breaks(logs, grid)
    opens_file |= restarts(logs, grid)
    wanted = ~np.any([between, *reasons.values()], axis=0)
    stretch = np.cumsum(~wanted | opens_file | np.append(False, ~wanted[:-1]))
    held = _held(tracks, grid, stretch, source)
    # JSON has no infinity.
    holds = {name: None if h.lasts == np.inf else h.lasts for name, h in held.items()}
    notes.conventions["holds"] = {name: rows for name, rows in holds.items() if rows != 1}
    complete = _complete_rows(held, wanted, processes, source)

    is_joined = complete[1:] & complete[:-1] & (np.diff(grid.step) == 1) & ~opens_file[1:]
    used = np.append(False, is_joined) | np.append(is_joined, False)
    reasons |= {"in a hole too long to hold": ~complete, "alone between two breaks": ~used}
    has_sample = np.diff(np.searchsorted(logged, grid.time, side="right"), prepend=0) > 0
    # A row counts for the first reason that applies.
    first = np.argmax(list(reasons.values()), axis=0)[has_sample & ~between & ~used]
    notes.rows_left_out = {
        r: n for r, n in zip(reasons, np.bincount(first).tolist(), strict=False) if n
    }
    notes.values_held = {n: count for n, h in held.items() if (count := int(used[h.filled].sum()))}
    notes.reach = {name: most for name, h in held.items() if (most := h.reach(used)) > 1}
    _report_losses(held, int(used.sum()), int((wanted & has_sample & ~used).sum()), grid, source)
    rows = slice(None) if used.all() else used
    notes.in_utc = scale is not ClockScale.LOCAL
    time = None if scale in UNDATED else grid.time[rows].astype("M8[us]")
    segment = np.cumsum(~np.append(False, is_joined)[rows]) - 1
    clock = segment, grid.step[rows] - grid.step[used.argmax()], time
    return {name: held.pop(name).values[rows] for name in list(held)}, clock


def _held(tracks: list[Track], grid: Grid, stretch: Indices, source: DataSource) -> dict[str, Held]:
    # Popping lets go of each column as soon as its successor exists.
    return {
        name: hold_forward(name, track.time, track.values.pop(name), grid, stretch, source.settings)
        for track in tracks
        for name in list(track.values)
    }


def find_grid(tracks: list[Track], scale: ClockScale, source: DataSource) -> Grid:
    logged = distinct_times([track.time for track in tracks])
    is_timed = scale is not ClockScale.ROWS or source.settings.interval
    if source.settings.resample and not is_timed:
        raise FedGCError("reading.resample needs a clock. Give reading.interval, or remove it.")
    columns = {name: track for track in tracks for name in track.values}
    leader = max(columns, key=lambda name: len(columns[name].times_of(name)))
    busiest = logged if scale is ClockScale.ROWS else columns[leader].times_of(leader)
    # Rows that only note an event stand between the samples, and must not shift them.
    if is_steady(busiest) and np.diff(logged).min() < usual_interval(busiest) / 2:
        logged = distinct_times([track.times_of(*track.values) for track in tracks])
    grid = build_grid(logged, busiest, len(columns), source)
    source.notes.seconds_between_rows = grid.interval / SECOND if is_timed else None
    source.notes.conventions |= {"pace": asdict(grid.pace), "leader": leader}
    return grid


def labelled_rows(logs: list[Log], grid: Grid, label: str = "") -> Mask:
    """The rows into which an attack falls, or over which its label is held."""
    result = np.zeros(len(grid.time) + 1, dtype=bool)
    for log in (log for log in logs if np.any(log.labels.get(label, False))):
        rows = np.flatnonzero(log.time != NO_TIME)
        rows = rows[np.argsort(log.time[rows], kind="stable")]
        time, attack = log.time[rows], log.labels[label][rows]
        latest = np.searchsorted(time, grid.time, side="right") - 1
        result[:-1] |= attack[latest] & (latest >= 0) & (grid.time <= time[-1])
        places = np.searchsorted(grid.time, time[attack])
        is_near = np.append(grid.time, time[-1])[places] - time[attack] <= grid.interval
        result[places[is_near]] = True
    return result[:-1]


def restarts(logs: list[Log], grid: Grid) -> Mask:
    """The first row of each new batch, and that after a clock has started again."""
    times = distinct_times([log.time[log.opens] for log in logs])
    return np.isin(np.arange(len(grid.time)), np.searchsorted(grid.time, times))


def file_breaks(logs: list[Log], grid: Grid) -> tuple[Mask, Mask]:
    """The rows between files that do not overlap, and the first row of each later one."""
    times: dict[str, list[Indices]] = {}
    for log in logs:
        times.setdefault(log.table.source.name, []).append(log.time[log.time != NO_TIME])
    spans = sorted((t.min(), t.max()) for t in map(np.concatenate, times.values()))
    between, opens = np.zeros((2, len(grid.time) + 1), dtype=bool)
    end = spans[0][1]
    for first, last in spans[1:]:
        if first > end:
            row = np.searchsorted(grid.time, first)
            between[np.searchsorted(grid.time, end, side="right") : row] = opens[row] = True
        end = max(end, last)
    return between[:-1], opens[:-1]


def _complete_rows(
    held: dict[str, Held], wanted: Mask, processes: Processes, source: DataSource
) -> Mask:
    """The wanted rows without a hole, once the emptiest columns are taken out of `held`."""
    holes = {name: np.isnan(column.values) & wanted for name, column in held.items()}
    counts = {name: np.count_nonzero(rows) for name, rows in holes.items()}
    # A constant column goes in any case, so its holes must not cost rows.
    for name in [name for name in counts if counts[name]]:
        if len(known := held[name].values[wanted & ~holes[name]]) and np.ptp(known) == 0:
            # The monitor still watches it, if enough readings show that it never moves.
            held[name].values[holes[name]] = known[0]
            if len(known) < counts.pop(name):
                source.notes.dropped[name] = "constant"
                source.notes.conventions["unseen"].append(name)
                del held[name]
    fullest = [
        min(own, key=counts.__getitem__)
        for columns in processes.values()
        if (own := [name for name in columns if name in counts])
    ]
    complete = wanted & ~np.any([holes[name] for name in fullest], axis=0)
    enough = _ROWS_TO_KEEP * complete.sum()
    sparse = []
    for name in sorted(filter(counts.get, counts), key=counts.__getitem__):
        if np.count_nonzero(remaining := complete & ~holes[name]) >= enough:
            complete = remaining
        else:
            sparse.append(name)
            source.notes.dropped[name] = f"missing in {counts[name] / wanted.sum():.0%} of the rows"
            del held[name]
    if sparse:
        source.notes.incomplete.update(sparse)
        source.called(listing(sparse)).warn_of_loss(
            "left out, as the holes would cost over a third of the rows. To keep such a column, "
            "choose its period with reading.start and reading.end, or list it in reading.on_change "
            "if it is logged only when it changes."
        )
    return complete


def _report_losses(
    held: dict[str, Held], used: int, lost: int, grid: Grid, source: DataSource
) -> None:
    if on_change := listing(name for name, column in held.items() if column.lasts == np.inf):
        source.called(on_change).note("taken as logged on change, and held until the next value.")
    if stale := [n for n, k in source.notes.values_held.items() if k > _NOTABLE_SHARE * used]:
        source.called(listing(stale)).warn(
            "over a tenth of the values are held from earlier samples. If a tag is sampled less "
            f"often than every {spell_duration(grid.interval)}, it seems to lag, which can look "
            "like a link: set reading.resample to its interval. To split the record at every hole, "
            "set reading.max_hold to 0."
        )
    if attacks := source.notes.rows_left_out.get(_ATTACK):
        cure = "To use them, set reading.label_columns to []."
        source.warn_of_loss(f"{attacks:,} rows are {_ATTACK}, and were left out. {cure}")
    if lost:
        cure = "See reading.max_hold, reading.on_change and reading.resample."
        source.warn_of_loss(f"holes cost {lost:,} of {used + lost:,} rows. {cure}")
