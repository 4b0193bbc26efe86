"""Deciding whether the day or the month comes first, from all rows of all files."""

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.core.errors import FedGCError
from fedgc.reading.clocks.dates import ORDERS
from fedgc.reading.clocks.parsing import ParsedClock
from fedgc.reading.clocks.units import DAY, as_datetime, distinct_times, usual_interval
from fedgc.reading.notes import Notes
from fedgc.reading.settings import ReadingSettings


def settle_dates(
    clocks: list[ParsedClock], settings: ReadingSettings, notes: Notes
) -> list[Indices]:
    """Each clock's instants, under the order that fits every row and leaves the fewest breaks."""
    orders = [order for order in ORDERS if all(order in clock.readings for clock in clocks)]
    if not orders:
        return [settle_dates([clock], settings, notes)[0] for clock in clocks]
    readings = {order: [clock.readings[order] for clock in clocks] for order in orders}
    unsure = [clock for clock in clocks if not _reads_alike(clock, orders)]
    if not unsure:
        return readings[orders[0]]
    times = {order: distinct_times(readings[order]) for order in orders}
    breaks = {order: _count_breaks(times[order]) for order in orders}
    best = [order for order in orders if breaks[order] == min(breaks.values())]
    # A two-digit year in front is rare, so it has to do better than the others.
    best = [order for order in best if order != "year_first"] or best
    if all(_reads_alike(clock, best) for clock in unsure):
        notes.decisions.append(
            f"Dates were read with the {best[0].replace('_', ' ')}: no other order fits better."
        )
        return readings[best[0]]
    clock = unsure[0]
    first = [f"{as_datetime(distinct_times([clock.readings[o]])[0]):%d %B %Y}" for o in best]
    doubt = f"{clock.example}, and the record could begin on {' or on '.join(first)}."
    cure = "Set reading.date_order to day_first or month_first."
    is_one_day = all(time[0] // DAY == time[-1] // DAY for time in (times[o] for o in best))
    if not is_one_day or settings.start or settings.end or settings.exclude or settings.time_zone:
        raise FedGCError(f"{doubt} {cure}")
    notes.warnings.append(
        f"{doubt} It was read with the {clock.likely_order.replace('_', ' ')}, which affects only "
        f"the dates shown. {cure}"
    )
    return readings[clock.likely_order]


def _reads_alike(clock: ParsedClock, orders: list[str]) -> bool:
    first, *others = (clock.readings[order] for order in orders)
    return all(other is first or np.array_equal(other, first) for other in others)


def _count_breaks(time: Indices) -> int:
    """The wrong order turns a night, or a weekend, into a month."""
    return int((np.diff(time) > max(4 * DAY, 2 * usual_interval(time))).sum())
