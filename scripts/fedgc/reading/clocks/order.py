"""Deciding whether the day or the month comes first, from all rows of all files."""

import numpy as np
import pandas as pd

from fedgc.core.arrays import Indices
from fedgc.core.messages import FedGCError
from fedgc.core.time_axis import DAY, NO_TIME, distinct_times, usual_interval
from fedgc.reading.clocks.dates import ORDERS
from fedgc.reading.clocks.parsing import UNDATED, ParsedClock
from fedgc.reading.notes import DataSource

# Databases write the years 1 and 9999 for no date.
_FURTHEST_DATE = 300 * 365 * DAY


def settle_dates(clocks: list[ParsedClock], source: DataSource) -> list[Indices]:
    """Each clock's instants, under the order that fits every row and leaves the fewest breaks."""
    orders = [order for order in ORDERS if all(order in clock.readings for clock in clocks)]
    if not orders:
        return [settle_dates([clock], source)[0] for clock in clocks]
    unsure = [clock for clock in clocks if not _reads_alike(clock, orders)]
    order = _best_order(clocks, unsure, orders, source) if unsure else orders[0]
    return [_instants(clock, order) for clock in clocks]


def _best_order(
    clocks: list[ParsedClock], unsure: list[ParsedClock], orders: list[str], source: DataSource
) -> str:
    times = {o: distinct_times([_instants(clock, o) for clock in clocks]) for o in orders}
    breaks = {order: _count_breaks(times[order]) for order in orders}
    best = [order for order in orders if breaks[order] == min(breaks.values())]
    clock, settings = unsure[0], source.settings
    if (known := source.recall("date_order", clock.form)) in best:
        return str(known)
    # A two-digit year in front is rare, so it has to do better than the others.
    best = [order for order in best if order != "year_first"] or best
    if all(_reads_alike(clock, best) for clock in unsure):
        fact = f"dates were read with the {best[0].replace('_', ' ')}, which fits best"
        source.note(f"{fact}.")
        if known in orders:
            source.warn(f"{fact}, unlike the normal files'. If not, set reading.date_order.")
        source.remember("date_order", clock.form, best[0])
        return best[0]
    first = [f"{pd.Timestamp(np.nanmin(clock.readings[o]), unit='us'):%d %B %Y}" for o in best]
    doubt = f"{clock.example}, and the record could begin on {' or on '.join(first)}."
    cure = "Set reading.date_order to day_first or month_first."
    is_one_day = all(time[0] // DAY == time[-1] // DAY for time in (times[o] for o in best))
    if not is_one_day or settings.start or settings.end or settings.exclude or settings.time_zone:
        raise FedGCError(f"{doubt} {cure}")
    choice = f"It was read with the {clock.likely_order.replace('_', ' ')}"
    source.notes.warnings.append(f"{doubt} {choice}, which affects only the dates shown. {cure}")
    return clock.likely_order


def _instants(clock: ParsedClock, order: str) -> Indices:
    time = clock.readings[order]
    furthest = 2**62 if clock.scale in UNDATED else _FURTHEST_DATE
    return np.where(np.abs(time) < furthest, np.rint(time), NO_TIME).astype(np.int64)


def _reads_alike(clock: ParsedClock, orders: list[str]) -> bool:
    first, *others = (clock.readings[order] for order in orders)
    return all(other is first or np.array_equal(other, first, equal_nan=True) for other in others)


def _count_breaks(time: Indices) -> int:
    """The wrong order turns a night, or a weekend, into a month."""
    return int((np.diff(time) > max(4 * DAY, 2 * usual_interval(time))).sum())
