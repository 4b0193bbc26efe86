"""The rows of later files: at the normal files' pace, and each untouched by those after it.

From later files to their rows as they were logged: with holes, and with their attacks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Mask, Vector
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import distinct_times, read_duration, usual_interval
from fedgc.reading.bad_values import parts_of, without_wraps
from fedgc.reading.cells import CellKind
from fedgc.reading.logs import Log, Track, merge_logs, on_one_clock, read_logs
from fedgc.reading.names import selected
from fedgc.reading.notes import DataSource
from fedgc.reading.resample import (
    Grid,
    Pace,
    continued_grid,
    file_breaks,
    find_grid,
    hold_for,
    hold_forward,
    is_steady,
    labelled_rows,
    restarts,
    thinned,
    unwanted_rows,
    without_extras,
)
from fedgc.reading.timestamps import UNDATED, ClockScale
from fedgc.settings import PASSING, ReadingSettings, as_keywords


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


@dataclass(frozen=True)
class Logged:
    """Every time at which a column has a reading. `time`, `step` and `segment` are as in `Record`.

    Up to `max_hold` missing rows are there too, empty, so that they make no break.

    Attributes
    ----------
    values : column → (rows,) in the normal files' units, with NaN in the holes
    labels : label → the rows that it marks. "" is any of them. Empty if no row is marked.
    holds : for how many rows a value stands, its own included; infinite if logged on change
    left_out : the warnings that say that data was left out
    """

    values: dict[str, Vector]
    time: NDArray[np.datetime64] | None
    step: Indices
    segment: Indices
    in_utc: bool
    labels: dict[str, Mask]
    holds: dict[str, float]
    warnings: list[str]
    left_out: list[str]


def read_later(
    files: Sequence[Path],
    columns: Sequence[str],
    conventions: Mapping[str, Any],
    chosen: Mapping[str, Any],
) -> Logged:
    """Those of the `columns` that the files have, read as the record with these `conventions` was.

    `chosen` has settings, in the configuration's form, that override the remembered ones.
    """
    lasting = {k: v for k, v in conventions.get("settings", {}).items() if k not in PASSING}
    # Here, a reading that stays far outside the others is what is being looked for.
    settings = ReadingSettings(**as_keywords({**lasting, **chosen, "keep_placeholders": True}))
    source = DataSource(listing(files, 3), settings, is_later=True, known=conventions)
    logs, notes = read_logs(files, source), source.notes
    present = list({name: None for log in logs for name in log.table.columns})
    centres, wanted = conventions.get("angles", {}), set(columns)
    if not (found := [name for name in present if wanted & {*parts_of(name, centres)}]):
        raise FedGCError(
            f"{source}: none of the model's columns ({listing(columns)}) is there. Export the same "
            "tags as for the normal rows, in the same form."
            + " Their paths need the words in reading.file_prefixes." * bool(settings.file_prefixes)
            + " If the names are garbled, set reading.encoding." * (not "".join(present).isascii())
        )
    if "columns" in conventions:
        seen = {*conventions["columns"]} - {*conventions.get("unseen", ())}
        _warn_of_new_columns(logs, seen | wanted, source)
    logs = on_one_clock(logs, set(found), source)
    tracks, scale = merge_logs(logs, found, source), logs[0].scale
    if not any(len(track.times_of(*track.values)) for track in tracks):
        raise FedGCError(f"{source} has no reading of {listing(found)}. Check the export.")
    grid, values, holds = later_rows(tracks, scale, source)

    # Files with dates follow each other as their clocks say.
    between = file_breaks(logs, grid)[0] & (scale in UNDATED)
    unwanted = np.any([between, *unwanted_rows(grid, scale, settings).values()], axis=0)
    if not (rows := rows_to_check(values, grid, settings.max_hold) & ~unwanted).any():
        raise FedGCError(
            f"{source}: there are no later rows to check. Check the start and the end."
        )
    names = {name: None for log in logs for name in log.labels}
    labels = {name: labelled_rows(logs, grid, name)[rows] for name in names}
    step, run = grid.step[rows], np.cumsum(restarts(logs, grid))[rows]
    values = {n: values.pop(n)[rows] if n in values else np.full(len(step), np.nan) for n in found}
    values = without_wraps(values, centres)
    return Logged(
        values={name: values[name] for name in columns if name in values},
        time=None if scale in UNDATED else grid.time[rows].astype("M8[us]"),
        step=step,
        segment=np.cumsum(np.append(0, (np.diff(step) > 1) | (np.diff(run) > 0))),
        in_utc=scale in (ClockScale.UTC, ClockScale.OFFSET),
        labels=labels if labels[""].any() else {},
        holds={
            part: float(lasts) for name, lasts in holds.items() for part in parts_of(name, centres)
        },
        warnings=list(dict.fromkeys(notes.warnings)),
        left_out=list(dict.fromkeys(notes.left_out)),
    )


def _warn_of_new_columns(logs: list[Log], known: set[str], source: DataSource) -> None:
    kinds = {name: kind for log in logs for name, kind in log.table.kinds.items()}
    sensors = [name for name, kind in kinds.items() if kind in (CellKind.NUMBER, CellKind.WORD)]
    known |= {*source.notes.dropped, *selected(source.settings.ignore_columns, sensors)}
    if new := listing(name for name in sensors if name not in known):
        source.called(new).warn_of_loss(
            "not watched, as the normal files had no such column, or hardly a value in it. Fit "
            "again on files that have it, or list it in reading.ignore_columns."
        )
