"""The even instants at which the record has its rows.

Each tag's value at the instants of the grid: the latest one logged, never a later one.

The rows that the settings start, end and exclude leave out.

From logs to even rows without holes: which rows and which columns make the record.
"""

from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Mask, Vector
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import (
    NO_TIME,
    SECOND,
    distinct_times,
    read_duration,
    spell_duration,
    usual_interval,
)
from fedgc.reading.logs import Log, Track
from fedgc.reading.names import Processes, selected
from fedgc.reading.notes import CELL_LIMIT, DataSource
from fedgc.reading.screening import Clock
from fedgc.reading.timestamps import UNDATED, ClockScale, zone_named
from fedgc.settings import ReadingSettings

# A silence this many times longer than the usual ones is an outage, even if tags log on change.
_OUTAGE = 20
# Fewer equal gaps in succession could be holes that fell evenly by chance.
_GAPS_ON_END = 10


@dataclass(frozen=True)
class Pace:
    """How the rows were placed. Models store these fields by name.

    Attributes
    ----------
    rows_at : the instants of "all" tags, those of the "leader", or even ones at a "phase"
    phase : microseconds past the whole intervals since 1970
    silence : the most intervals without a reading that are no outage
    """

    interval: float
    rows_at: str
    phase: int
    silence: float


@dataclass(frozen=True)
class Grid:
    """Instants that are one `interval` apart, except across outages.

    Attributes
    ----------
    time : (rows,) the files' own instants where those are even enough
    step : (rows,) intervals since the first row
    native_interval : the files' own, which differs from `interval` after resampling
    """

    time: Indices
    step: Indices
    pace: Pace
    native_interval: float

    @property
    def interval(self) -> float:
        return self.pace.interval


def build_grid(logged: Indices, busiest: Indices, columns: int, source: DataSource) -> Grid:
    """`logged` has every instant in the files, and `busiest` those of the tag logged most often."""
    settings, notes = source.settings, source.notes
    resample = settings.resample and read_duration(settings.resample, "reading.resample")
    paced = thinned(busiest, usual_interval(busiest))
    if not resample and len(paced) < len(busiest) and is_steady(paced):
        logged, busiest = without_extras(logged, busiest, paced, source), paced
    native, base = _native_sampling(logged, busiest)
    interval = resample or native
    if not resample:
        _warn_of_another_interval(busiest, interval, source)
    if resample or base is None:
        if not resample:
            notes.warnings.append(
                f"The sampling is uneven, so each tag's latest value was taken every "
                f"{spell_duration(interval)}. Set reading.resample to choose the interval."
            )
        time = _covering(logged[:1], logged, interval)
    else:
        if len(time := base) < len(logged):
            notes.decisions.append(
                "The tags are logged at different instants. Each row has their latest values at "
                "an instant of the tag that is logged most often."
            )
    time, step = _rows(time, interval)
    jumps = np.diff(step, append=step[-1] + 1)
    silence = max(settings.max_hold + 1, _OUTAGE * float(np.quantile(jumps, 0.9)))
    rows_at = "phase" if resample or base is None else "all" if base is logged else "leader"
    pace = Pace(interval, rows_at, int(time[-1] % round(interval)), silence)
    return Grid(*_bridged(time, step, silence, columns), pace, native)


def continued_grid(anchors: Indices, logged: Indices, pace: Pace, columns: int) -> Grid:
    """Rows at the `anchors`, and at the same pace wherever else something is `logged`.

    A row depends on no instant after it.
    """
    if not len(anchors):
        anchors = logged[:1] + (pace.phase - logged[0]) % round(pace.interval)
    time = _covering(anchors, logged, pace.interval)
    time, step = _rows(time if len(time) else anchors, pace.interval)
    return Grid(*_bridged(time, step, pace.silence, columns), pace, pace.interval)


def thinned(time: Indices, interval: float, from_span: float = 0.6) -> Indices:
    """One instant an interval where they come faster, for over `from_span` intervals on end."""
    step = _steps(time, interval)
    if (np.diff(step) > 0).all():
        return time
    first, last = time[np.searchsorted(step, step)], time[np.searchsorted(step, step, "right") - 1]
    # A tenth of an interval allows for jitter.
    is_due = np.diff(step + (time - first + interval / 10) // interval, prepend=-1) != 0
    return time[is_due | (time == first) | (last - first <= from_span * interval)]


def without_extras(
    logged: Indices, all_own: Indices, paced: Indices, source: DataSource
) -> Indices:
    """`logged` without those of one tag's instants that are not among its `paced` ones."""
    if len(extras := np.setdiff1d(all_own, paced)):
        source.warn_of_loss(
            f"the interval changes. {len(extras):,} of {len(all_own):,} times lie between the rows "
            f"that are {spell_duration(usual_interval(paced))} apart, and were left out. To use "
            "them, export that stretch alone."
        )
    return np.setdiff1d(logged, extras) if len(extras) else logged


def is_steady(time: Indices) -> bool:
    """Whether the instants come at one interval, apart from holes."""
    is_usual = np.abs(np.diff(time) / usual_interval(time) - 1) < 0.4
    return len(is_usual) >= 10 and bool(is_usual.mean() > 0.8)


def _warn_of_another_interval(time: Indices, interval: float, source: DataSource) -> None:
    """Equal gaps on end are no holes and no jitter, but a logger that was set differently."""
    gaps = np.diff(time)[: (len(time) - 1) // _GAPS_ON_END * _GAPS_ON_END].reshape(-1, _GAPS_ON_END)
    usual = np.median(gaps, axis=1)
    others = usual[(np.ptp(gaps, axis=1) < usual / 5) & (np.abs(usual / interval - 1) > 0.15)]
    if len(others):
        short, long = map(spell_duration, sorted([interval, others.max()]))
        source.warn(
            f"the interval changes between {short} and {long}, and a lag of one row is not the "
            f"same time throughout. Set reading.resample to {long}, or choose one stretch."
        )


def _native_sampling(logged: Indices, busiest: Indices) -> tuple[float, Indices | None]:
    """The files' interval, and the instants that keep to it; None if the sampling is uneven."""
    if is_steady(busiest):
        interval = _refined(busiest, usual_interval(busiest))
        options = [(interval, logged), (interval, busiest)]
    else:
        gaps, counts = np.unique(np.diff(logged), return_counts=True)
        commonest = float(gaps[counts.argmax()]) if counts.max(initial=0) > len(logged) / 10 else 0
        options = [(_refined(logged, i), logged) for i in (usual_interval(busiest), commonest) if i]
    for interval, time in options:
        if _keeps_to(time, interval):
            return interval, time
    return float(f"{usual_interval(busiest):.2g}"), None


def _refined(time: Indices, interval: float) -> float:
    """Jitter averages out of the gaps near the interval, and leaves a round number."""
    gaps = np.diff(time)
    near = gaps[np.abs(gaps / interval - 1) < 0.4]
    if not len(near) or (interval % 1000 == 0 and (near == interval).mean() > 0.5):
        return interval
    return float(f"{near.mean():.3g}")


def _steps(time: Indices, interval: float) -> Indices:
    """Counting gap by gap, so that a clock may drift or restart out of phase."""
    return np.cumsum(np.rint(np.diff(time, prepend=time[0]) / interval), dtype=np.int64)


def _rows(time: Indices, interval: float) -> tuple[Indices, Indices]:
    """Each row's instant and step. Instants that lie close together share a row."""
    step = _steps(time, interval)
    is_last = np.diff(step, append=step[-1] + 1) > 0
    return time[is_last], step[is_last]


def _covering(anchors: Indices, logged: Indices, interval: float) -> Indices:
    """The anchors, and whole intervals after them for the instants that none follows closely."""
    place = np.searchsorted(anchors, logged)
    before = anchors[(place - 1).clip(min=0)]
    due = before - (before - logged) // round(interval) * round(interval)
    is_needed = np.append(anchors, np.iinfo(np.int64).max)[place] > due + round(interval / 2)
    time = distinct_times([anchors, due[is_needed]])
    return time[time <= logged[-1]]


def _keeps_to(time: Indices, interval: float) -> bool:
    if not len(ratios := np.diff(time) / interval):
        return True
    is_off = np.abs(ratios - np.rint(ratios)) > 0.4
    # Instants that share a row must be close together, not a run of short gaps.
    starts = np.flatnonzero(np.diff(_steps(time, interval), prepend=-1))
    spans = time[np.append(starts[1:], len(time)) - 1] - time[starts]
    is_close = (spans > 0.4 * interval).mean() < 0.02 and spans.max() < 2 * interval
    return bool(is_off.mean() < 0.02 and is_close)


def _bridged(time: Indices, step: Indices, silence: float, columns: int) -> tuple[Indices, Indices]:
    """With rows put into the silences that a held value might cover."""
    jumps = np.diff(step, append=step[-1] + 1)
    if (jumps == 1).all():
        return time, step
    counts = np.where(jumps <= silence, jumps, 1)
    cure = "Set reading.resample to a longer interval."
    CELL_LIMIT.check("The record", int(counts.sum()) * columns, cure)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    spacing = np.diff(time, append=time[-1]) // jumps
    time, step, spacing = np.repeat([time, step, spacing], counts, axis=1)
    return time + within * spacing, step + within


@dataclass(frozen=True)
class Held:
    """`values` has NaN in the holes that remain, and `filled` lists the rows that were held.

    `lasts` is for how many rows a value is meant to stand: infinite if logged on change.
    `repeats` lists the rows that have the same reading as the row before.
    """

    values: Vector
    filled: Indices
    lasts: float = 1
    repeats: Indices = field(default_factory=lambda: np.empty(0, int))

    def reach(self, used: Mask) -> int:
        """The most of the `used` rows that one reading fills, whatever the reason for the hold."""
        if not len(self.repeats):
            return 1
        is_new = np.ones(len(used), bool)
        is_new[self.repeats] = False
        return int(np.bincount(np.cumsum(is_new)[used]).max(initial=1))


def hold_forward(
    name: str, time: Indices, values: Vector, grid: Grid, stretch: Indices, rules: ReadingSettings
) -> Held:
    """Fill the holes of up to max_hold samples, or all of them if the tag logs on change.

    A short hole is filled only from a row of the grid that has the same number in `stretch`.
    """
    good = np.isfinite(values)
    if not good.any() or (good.all() and np.array_equal(time, grid.time)):
        return Held(values if good.any() else np.full(len(grid.time), np.nan), np.empty(0, int))
    when, known = time[good], values[good]
    on_change = bool(selected(rules.on_change or (), [name]))
    on_change |= rules.on_change is None and _logs_on_change(time, values, grid.native_interval)
    latest = np.searchsorted(when, grid.time, side="right") - 1
    age = grid.time - when[latest]
    is_fresh = (np.diff(latest, prepend=-1) > 0) & (age <= grid.interval)
    # A tag that is sampled more slowly than the grid counts its holes in its own samples.
    interval = max(grid.interval, usual_interval(when) if is_steady(when) else 0)
    hole = np.diff(when, append=grid.time[-1] + round(grid.interval))[latest]
    source_row = np.searchsorted(grid.time, when[latest]).clip(max=len(stretch) - 1)
    is_short = (hole < (rules.max_hold + 1.5) * interval) & (stretch[source_row] == stretch)
    is_not_yet_due = (interval > 1.5 * grid.interval) & (age < interval - grid.interval / 2)
    is_known = is_fresh | is_short | is_not_yet_due
    if on_change:
        is_known |= _still_holds(time, values, grid.time, when[latest])
    is_known &= latest >= 0
    filled = np.flatnonzero(is_known & ~is_fresh)
    lasts = np.inf if on_change else round(interval / grid.interval)
    # Uneven samples miss a row now and then, which is no hole.
    if lasts == 1 and grid.pace.rows_at == "phase" and not is_steady(when):
        lasts += rules.max_hold
    repeats = np.flatnonzero(np.diff(latest) == 0) + 1
    return Held(np.where(is_known, known[latest], np.nan), filled, lasts, repeats)


def hold_for(lasts: float, time: Indices, values: Vector, grid: Grid) -> Vector:
    """Each value in its own row and those for which it `lasts`. No later reading has a say."""
    # Only a tag that is logged on change has a hold to end by turning bad.
    counts = ~np.isnan(values) if lasts == np.inf else np.isfinite(values)
    rows = np.searchsorted(grid.time, time[counts])
    latest = np.searchsorted(rows, np.arange(len(grid.time)), side="right") - 1
    if latest[-1] < 0:
        return np.full(len(grid.time), np.nan)
    held, age = values[counts][latest], grid.step - grid.step[rows[latest.clip(min=0)]]
    return np.where((latest >= 0) & (age < lasts) & np.isfinite(held), held, np.nan)


def _logs_on_change(time: Indices, values: Vector, interval: float) -> bool:
    """Such a tag is silent after most samples, or never repeats a level though it has few."""
    logged = ~np.isnan(values)
    when, known = time[logged], values[logged]
    silences = np.diff(when) > 1.5 * interval
    never_repeats = (known[1:] != known[:-1]).all()
    if silences.any() and never_repeats and len(known) >= 10 * len(np.unique(known)):
        return True
    return not is_steady(when) and 2 * silences.sum() >= len(silences)


def _still_holds(time: Indices, values: Vector, at: Indices, since: Indices) -> Vector:
    """A value holds until the tag turns bad, or for its longest silence after its file ends."""
    turns_bad = np.append(time[np.isinf(values)], np.iinfo(np.int64).max)
    when = time[~np.isnan(values)]
    silence = np.diff(when).max(initial=0)
    # A file of changes alone has no end of its own: its last row is just the last change.
    end = time[-1] + silence if is_steady(time) and len(when) < len(time) else at[-1]
    return (at < turns_bad[np.searchsorted(turns_bad, since, side="right")]) & (at <= end)


def unwanted_rows(grid: Grid, scale: ClockScale, settings: ReadingSettings) -> dict[str, Mask]:
    """By reason. Both ends of a period belong to it."""

    def beyond(bound: str | int | None, setting: str, is_end: bool) -> Mask:
        place = np.arange(1, len(grid.time) + 1)
        if isinstance(bound, str):
            place, bound = grid.time, _instant(bound, setting, is_end, scale, settings.time_zone)
        return place < 0 if bound is None else place > bound if is_end else place < bound

    excluded = np.zeros(len(grid.time), dtype=bool)
    for first, last in settings.exclude:
        before, after = beyond(first, "exclude", False), beyond(last, "exclude", True)
        if (before & after).any():
            raise FedGCError(f"reading.exclude: {first} is after {last}. Give the start first.")
        excluded |= ~before & ~after
    before, after = beyond(settings.start, "start", False), beyond(settings.end, "end", True)
    return {"before start": before, "after end": after, "in an excluded period": excluded}


def _instant(text: str, setting: str, is_end: bool, scale: ClockScale, zone: str | None) -> int:
    where = f'reading.{setting}: "{text}"'
    if scale in UNDATED:
        raise FedGCError(f"{where} cannot be found, as the files have no dates. Give a row number.")
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise FedGCError(f"{where} is not a time like 2024-03-31 14:05:00.") from None
    if is_end and len(text) <= len("2024-03-31"):
        time += timedelta(days=1, microseconds=-1)
    if time.tzinfo is None and zone:
        time = time.replace(tzinfo=zone_named(zone))
    if (time.tzinfo is None and scale is ClockScale.OFFSET) or (
        time.tzinfo and scale is ClockScale.LOCAL
    ):
        cure = "Write it as the files do, or set reading.time_zone."
        raise FedGCError(f"{where} and the files' clock do not both have a zone. {cure}")
    return int(pd.Timestamp(time).as_unit("us").asm8.astype(np.int64))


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
