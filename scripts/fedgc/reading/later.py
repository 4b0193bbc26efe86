"""From later files to their rows as they were logged: with holes, and with their attacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Indices, Mask, Vector
from fedgc.core.messages import FedGCError, listing
from fedgc.reading.cleaning.angles import parts_of, without_wraps
from fedgc.reading.cleaning.later_rows import later_rows, rows_to_check
from fedgc.reading.cleaning.timeline import file_breaks, labelled_rows, restarts
from fedgc.reading.cleaning.tracks import merge_logs, on_one_clock
from fedgc.reading.clocks.parsing import UNDATED, ClockScale
from fedgc.reading.clocks.periods import unwanted_rows
from fedgc.reading.formats.cells import CellKind
from fedgc.reading.logs import Log, read_logs
from fedgc.reading.names import selected
from fedgc.reading.notes import DataSource
from fedgc.settings import PASSING, ReadingSettings, as_keywords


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
