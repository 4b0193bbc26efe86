"""The rows of later files: at the normal files' pace, and each untouched by those after it."""

from dataclasses import replace

import numpy as np

from fedgc.core.arrays import Mask, Vector
from fedgc.core.time_axis import distinct_times, read_duration, usual_interval
from fedgc.reading.cleaning.holding import hold_for, hold_forward
from fedgc.reading.cleaning.timeline import find_grid
from fedgc.reading.cleaning.tracks import Track
from fedgc.reading.clocks.grid import Grid, Pace, continued_grid, is_steady, thinned, without_extras
from fedgc.reading.clocks.parsing import UNDATED, ClockScale
from fedgc.reading.names import selected
from fedgc.reading.notes import DataSource


def later_rows(
    tracks: list[Track], scale: ClockScale, source: DataSource
) -> tuple[Grid, dict[str, Vector], dict[str, float]]:
    """The grid, each column on it, and for how many rows those hold that do for more than one."""
    columns = {name: track for track in tracks for name in track.values}
    pace, leader, holds = _as_before(columns, source) or _as_found(tracks, scale, source)
    if (listed := source.settings.on_change) is not None:
        holds = {name: rows for name, rows in holds.items() if rows < np.inf}
        holds |= dict.fromkeys(selected(listed, list(columns)), np.inf)
    logged = distinct_times([track.times_of(*track.values) for track in tracks])
    anchors = logged[:0]
    if pace.rows_at != "phase" and leader in columns:
        anchors = thinned(own := columns[leader].times_of(leader), pace.interval, from_span=0)
        logged = without_extras(logged, own, anchors, source)
    if pace.rows_at == "all":
        steady = [t.times_of(*names) for t in tracks if (names := t.values.keys() - holds.keys())]
        anchors = np.intersect1d(distinct_times([anchors, *steady]), logged, assume_unique=True)
    if scale in UNDATED:
        pace = replace(pace, phase=int(logged[0]))
    grid = continued_grid(anchors, logged, pace, len(columns))
    if grid.time[0] > logged[-1]:
        source.warn("it ends before its first row is due, so that row may change as it grows.")
    values = {
        name: hold_for(holds.get(name, 1), track.time, track.values.pop(name), grid)
        for name, track in columns.items()
    }
    return grid, values, holds


def rows_to_check(values: dict[str, Vector], grid: Grid, max_hold: int) -> Mask:
    """Those with a reading, and the few empty ones between them that need not be a break."""
    is_filled = ~np.all([np.isnan(column) for column in values.values()], axis=0)
    gaps = np.diff(grid.step[is_filled], prepend=-np.inf, append=np.inf)
    return is_filled | (gaps[np.cumsum(is_filled)] <= max_hold + 1)


def _as_before(
    columns: dict[str, Track], source: DataSource
) -> tuple[Pace, str, dict[str, float]] | None:
    """The normal files' pace, leading tag and holds, unless these files have another interval."""
    if "pace" not in source.known:
        return None
    pace, leader = Pace(**source.known["pace"]), source.known["leader"]
    holds = {
        name: rows or np.inf for name, rows in source.known["holds"].items() if name in columns
    }
    if resample := source.settings.resample:
        is_alike = read_duration(resample, "reading.resample") == pace.interval
        return (replace(pace, rows_at="phase"), leader, holds) if is_alike else None
    steady = (track.time for name, track in columns.items() if name == leader or name not in holds)
    time = max(steady, key=len, default=np.empty(0, np.int64))
    is_other = is_steady(time) and abs(usual_interval(time) / pace.interval - 1) > 0.4
    return None if is_other else (pace, leader, holds)


def _as_found(
    tracks: list[Track], scale: ClockScale, source: DataSource
) -> tuple[Pace, str, dict[str, float]]:
    """The same from these files alone, as if they were normal ones."""
    grid = find_grid(tracks, scale, source)
    stretch = np.zeros_like(grid.step)
    lasts = {
        name: hold_forward(name, track.time, values, grid, stretch, source.settings).lasts
        for track in tracks
        for name, values in track.values.items()
    }
    holds = {name: rows for name, rows in lasts.items() if rows > 1}
    return grid.pace, source.notes.conventions["leader"], holds
