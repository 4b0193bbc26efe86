"""Each tag's value at the instants of the grid: the latest one logged, never a later one."""

from dataclasses import dataclass, field

import numpy as np

from fedgc.core.arrays import Indices, Mask, Vector
from fedgc.core.time_axis import usual_interval
from fedgc.reading.clocks.grid import Grid, is_steady
from fedgc.reading.names import selected
from fedgc.settings import ReadingSettings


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
