"""From a user's later arrays or data frames to each site's rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Vector
from fedgc.core.errors import FedGCError
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.diagnosis.upsets.site.rows import SiteRows
from fedgc.links.frames import as_numbers, as_table, is_matched_by_time, steps_of
from fedgc.links.message import SegmentClock
from fedgc.reading.notes import listing

_INPUTS = "(inputs)"


def rows_of_frames(
    later: Mapping[str, Any], inputs: Any, models: Mapping[str, SiteNormal]
) -> tuple[dict[str, SiteRows], pd.Index, list[str]]:
    """Each process's rows, their labels, and warnings."""
    if not isinstance(later, Mapping) or not models.keys() & set(map(str, later)):
        raise FedGCError(f"Give the later rows by process, as for fit: {listing(models)}.")
    tables = {str(name): as_table(name, data) for name, data in later.items()}
    # What `fedgc.read` returns carries its inputs.
    inputs = getattr(later, "inputs", None) if inputs is None else inputs
    if inputs is not None and (table := as_table("inputs", inputs)).size:
        tables[_INPUTS] = table
    tables, index, clock = _on_one_index(tables)
    wanted = {name for model in models.values() for name in model.inputs}
    tags: dict[str, dict[str, Vector]] = {process: {} for process in models}
    acting: dict[str, Vector] = {}
    warnings = []
    for process, table in tables.items():
        watched, unknown = models[process].tags if process in models else {}, []
        for name, values in _columns(process, table).items():
            # As in the fit, an input whose name is taken gets its process's name in front.
            label = f"{process}: {name}" if name in acting else name
            if name in watched:
                tags[process][name] = values
            elif label in wanted:
                acting[label] = values
            else:
                unknown.append(name)
        if process in models:
            _check_match(process, table, tags[process], models[process])
        if unknown and process != _INPUTS:
            warnings.append(f"{process}: {listing(unknown)} was not learned, and is not watched.")
    return {p: SiteRows(p, own, acting, clock) for p, own in tags.items()}, index, warnings


def _columns(process: str, table: pd.DataFrame) -> dict[str, Vector]:
    values = as_numbers(process, table)
    if np.isinf(values).any():
        values = np.where(np.isinf(values), np.nan, values)
    return dict(zip(map(str, table.columns), np.ascontiguousarray(values.T), strict=True))


def _check_match(
    process: str, table: pd.DataFrame, found: Mapping[str, Vector], model: SiteNormal
) -> None:
    is_by_position = isinstance(table.columns, pd.RangeIndex)
    if len(found) < len(model.tags) and table.size and (is_by_position or not found):
        raise FedGCError(
            f"{process}: the later columns are {listing(table.columns)}, and the normal ones were "
            f"{listing(model.tags)}. Give the same columns, with NaN for any that is missing."
        )


def _on_one_index(
    tables: dict[str, pd.DataFrame],
) -> tuple[dict[str, pd.DataFrame], pd.Index, SegmentClock]:
    by_time = is_matched_by_time(tables)
    index = max((table.index for table in tables.values()), key=len)
    if not len(index):
        raise FedGCError("There are no later rows to check.")
    time, step = None, np.arange(len(index))
    if by_time:
        for name, table in tables.items():
            if table.index.hasnans or not table.index.is_unique:
                raise FedGCError(f"{name}: the index has missing or repeated times. Drop them.")
        index = index.sort_values()
        time = index.to_numpy(dtype="datetime64[us]")
        step = steps_of(time)
        reach = np.median(np.diff(time)) / 2 if len(time) > 1 else pd.Timedelta(0)
        tables = {
            name: table
            if table.index.equals(index)
            else table.sort_index().reindex(index, method="nearest", tolerance=reach)
            for name, table in tables.items()
        }
    elif index.name == "step" and index.dtype.kind == "i" and np.all(np.diff(index) > 0):
        step = index.to_numpy()
    return tables, index, SegmentClock.of_rows(step - np.arange(len(step)), step, time)
