"""From a user's later arrays or data frames to their rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices, Vector, usual_gap
from fedgc.core.messages import FedGCError, listing
from fedgc.core.time_axis import index_of, united
from fedgc.diagnosis.upsets.later import INPUTS, Later, LaterNotes
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.reading.bad_values import without_wraps
from fedgc.reading.frames import as_numbers, as_table, in_order, own_steps, times_of, zone_name


def later_of_frames(
    later: Mapping[str, Any], inputs: Any, models: Mapping[str, SiteNormal]
) -> tuple[Later, pd.Index]:
    """The rows, and their labels."""
    if not isinstance(later, Mapping) or not models.keys() & set(map(str, later)):
        raise FedGCError(f"Give the later rows by process, as for fit: {listing(models)}.")
    known = {name: len(model.tags) for name, model in models.items()}
    tables = {str(name): as_table(name, x, known.get(str(name), 0)) for name, x in later.items()}
    if inputs is not None and (table := as_table("inputs", inputs)).size:
        tables[INPUTS] = table
    tables, is_dated = in_order(tables)
    stamps, places, index = _on_one_index(tables, is_dated, first := next(iter(models.values())))
    wanted = {name for model in models.values() for name in model.inputs}
    readings: dict[str, dict[str, Vector]] = {name: {} for name in (*models, INPUTS)}
    notes = LaterNotes(zone=zone_name(index) if is_dated else None)
    for (process, table), place in zip(tables.items(), places, strict=True):
        watched, unknown = models[process].tags if process in models else {}, []
        values = np.full((table.shape[1], len(stamps)), np.nan)
        values[:, place] = as_numbers(process, table).T
        values[np.isinf(values)] = np.nan
        columns = dict(zip(table.columns.map(str), values, strict=True))
        for name, column in without_wraps(columns, first.conventions.get("angles", {})).items():
            # As in the fit, an input whose name is taken gets its process's name in front.
            label = f"{process}: {name}" if name in readings[INPUTS] else name
            if name in watched:
                readings[process][name] = column
            elif label in wanted:
                readings[INPUTS][label] = column
            elif process not in models or name not in models[process].unwatched:
                unknown.append(name)
        if process in models:
            _check_match(process, table, readings[process], models[process])
        if unknown and process != INPUTS:
            notes = notes.with_loss(
                f"{process}: {listing(unknown)} was not learned, and is not watched."
            )
    return Later(stamps=stamps, is_dated=is_dated, readings=readings, notes=notes), index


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
    tables: dict[str, pd.DataFrame], is_dated: bool, model: SiteNormal
) -> tuple[Indices, list[Indices], pd.Index]:
    """Every time that any table has, where each table's rows lie, and the labels."""
    index = max((table.index for table in tables.values()), key=len)
    if not len(index):
        raise FedGCError("There are no later rows to check.")
    if not is_dated:
        return own_steps(index), [np.arange(len(index))] * len(tables), index
    times = [times_of(table.index).astype(np.int64) for table in tables.values()]
    interval = 1e6 * (model.seconds_between_rows or 0) or usual_gap(max(times, key=len))
    stamps, places = united(times, interval)
    if len(stamps) > len(index):
        index = index_of(stamps, True, index.tz).rename(index.name)
    return stamps, places, index
