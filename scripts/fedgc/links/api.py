"""`fedgc.find_edges`: the sites and the server in one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Matrix
from fedgc.core.errors import FedGCError
from fedgc.links.message import Message, SegmentClock
from fedgc.links.server.combining import combine
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.sending import fit_site
from fedgc.links.tables import edge_rows

_LARGEST_MISSING_SHARE = 0.5


def find_edges(
    processes: Mapping[str, Any],
    *,
    fdr: float = EdgeSettings.fdr,
    max_lag: int = EdgeSettings.max_lag,
    order: int | Mapping[str, int] | None = None,
    max_states: int = EdgeSettings.max_states,
) -> pd.DataFrame:
    """Test which process drives which, and return the table of ``edges.csv``.

    Parameters
    ----------
    processes : name → array or data frame of shape (rows, sensors), evenly sampled
        Rows are matched by time if every process has a ``DatetimeIndex``, and otherwise by
        position. A row with a missing value is left out, and no lag spans it.
    fdr : the false discovery rate at which a link counts as detected
    max_lag : the longest delay to look for, in samples
    order : the number of states, of every process or by name; chosen from the data unless set
    max_states : the most states that the automatic order gives one process

    Raises
    ------
    FedGCError
        If the data or a setting cannot be used. The message says how to mend it.
    """
    if not isinstance(processes, Mapping) or len(processes) < 2:
        raise FedGCError(
            'find_edges needs two or more processes by name, as in {"boiler": y1, "turbine": y2}.'
        )
    settings = EdgeSettings(fdr, max_lag, order, max_states)
    settings.check_names(list(map(str, processes)))
    tables = {str(name): _as_table(name, data) for name, data in processes.items()}
    by_time = all(isinstance(table.index, pd.DatetimeIndex) for table in tables.values())
    if not by_time and len({len(table) for table in tables.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(table)}" for name, table in tables.items())
        raise FedGCError(
            f"The processes differ in their number of rows: {lengths}. Put time along the rows "
            "and give each the same samples, or give each a DatetimeIndex."
        )
    messages = [_message(name, table, by_time, settings) for name, table in tables.items()]
    return pd.DataFrame(edge_rows(combine(messages, settings), messages))


def _as_table(name: str, data: Any) -> pd.DataFrame:
    try:
        table = pd.DataFrame(data, copy=False)
    except (ValueError, TypeError):
        raise FedGCError(f"{name} is not a table. Give it the shape (rows, sensors).") from None
    if table.shape[1] > max(len(table), 1000):
        raise FedGCError(
            f"{name} has {len(table)} rows and {table.shape[1]} columns. Put time along the rows."
        )
    return table


def _numbers(name: str, table: pd.DataFrame) -> Matrix:
    for i, (column, dtype) in enumerate(table.dtypes.items()):
        try:
            if dtype.kind in "mMc":
                raise TypeError(dtype)
            if dtype.kind not in "fiub":
                table.iloc[:, i].to_numpy(dtype=float, na_value=np.nan)
        except (ValueError, TypeError):
            raise FedGCError(
                f'{name}: column "{column}" does not hold real numbers. Leave it out, or if it is '
                "the clock, make it the index."
            ) from None
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in table.dtypes):
        return table.to_numpy(dtype=float)
    return np.column_stack([x.to_numpy(dtype=float, na_value=np.nan) for _, x in table.items()])


def _message(name: str, table: pd.DataFrame, by_time: bool, settings: EdgeSettings) -> Message:
    time, step = None, np.arange(len(table))
    if by_time and len(table) > 1:
        if table.index.hasnans or not table.index.is_unique:
            raise FedGCError(f"{name}: the index has missing or repeated times. Drop those rows.")
        table = table if table.index.is_monotonic_increasing else table.sort_index()
        time = table.index.to_numpy(dtype="datetime64[us]")
        gaps = np.diff(time).astype(float)
        step = np.cumsum(
            [0, *np.maximum(np.rint(gaps / max(np.median(gaps), 1)), 1)], dtype=np.int64
        )
    values, columns = _numbers(name, table), list(map(str, table.columns))
    if not (known := np.isfinite(values)).all():
        present = known.mean(axis=0)
        usable = np.flatnonzero(present > _LARGEST_MISSING_SHARE * present.max())
        whole = known[:, usable].all(axis=1)
        values, columns = values[np.ix_(whole, usable)], [columns[i] for i in usable]
        step, time = step[whole], None if time is None else time[whole]
    clock = SegmentClock.of_rows(step - np.arange(len(step)), step, time)
    return fit_site(name, values, columns, clock, settings)
