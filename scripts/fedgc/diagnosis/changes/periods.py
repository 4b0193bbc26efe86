"""Two periods that a user names, as blocks of the model's rows."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices
from fedgc.core.messages import FedGCError
from fedgc.core.regression import TIME_BLOCKS, block_edges
from fedgc.links.server.innovation_test.model import InnovationModel

Periods = tuple[Sequence[Any], Sequence[Any]]

# As many blocks in all, and as few rows in each, as when a change is sought in the whole record.
_BLOCKS_EACH = TIME_BLOCKS // 2
_FEWEST_ROWS = 100


def named_periods(before: Any, after: Any) -> Periods | None:
    if before is None and after is None:
        return None
    for name, period in {"before": before, "after": after}.items():
        if not (isinstance(period, list | tuple) and len(period) == 2):
            raise FedGCError(
                f"{name} is {period!r}. To compare two periods, give both before and after, each "
                'as a start and an end, such as ["2024-03-01", "2024-03-14"].'
            )
    return before, after


def blocks_of(periods: Periods, model: InnovationModel) -> tuple[Indices, slice, slice]:
    """The blocks' edges, and which of them make each period. One block lies between the two."""
    (start, stop), (later_start, later_stop) = (_rows(period, model) for period in periods)
    if later_start < stop:
        raise FedGCError(
            "The period after starts before the period before has ended. Keep them apart."
        )
    first = start + block_edges(stop - start, _BLOCKS_EACH)
    second = later_start + block_edges(later_stop - later_start, _BLOCKS_EACH)
    edges = np.union1d(first, second)
    return edges, slice(0, _BLOCKS_EACH), slice(len(edges) - 1 - _BLOCKS_EACH, len(edges) - 1)


def _rows(period: Sequence[Any], model: InnovationModel) -> tuple[int, int]:
    """Both ends count, and a date means its whole day, as in pandas."""
    index = pd.Index(model.step)
    if not all(end is None or isinstance(end, Integral) for end in period):
        if model.time is None:
            raise FedGCError(
                f"The record has no dates, so give {list(period)} as rows, counted from 0."
            )
        index = pd.DatetimeIndex(model.time.astype("M8[us]"))
    try:
        ends = [_in_utc(end) for end in period]
        start, stop = index.slice_locs(*ends)
    except (ValueError, TypeError, KeyError):
        raise FedGCError(
            f"The period {list(period)} is not two times or two rows. Write a time as "
            '"2024-03-01 14:00".'
        ) from None
    if stop - start < _FEWEST_ROWS:
        raise FedGCError(
            f"The period {list(period)} has {max(stop - start, 0)} usable rows, and a comparison "
            f"needs {_FEWEST_ROWS}. The record's run from {index[0]} to {index[-1]}."
        )
    return int(start), int(stop)


def _in_utc(end: Any) -> Any:
    if end is None or isinstance(end, Integral):
        return end
    moment = pd.Timestamp(end)
    return moment.tz_convert(None) if moment.tz else str(end)
