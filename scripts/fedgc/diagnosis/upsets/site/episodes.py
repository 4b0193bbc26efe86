"""Episodes in the normal rows: a standby pump ran, a sensor froze, a tag dropped to zero.

Learning from one would dull its tag for ever. What recurs throughout the record is no episode.
"""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import maximum_filter1d

from fedgc.core.arrays import Indices, Mask, Vector, runs_in
from fedgc.core.regression import block_edges
from fedgc.diagnosis.upsets.site.freezing import HELD_ROWS, repeats
from fedgc.diagnosis.upsets.site.limits import STRETCHES
from fedgc.diagnosis.upsets.site.ranks import quantile

# How many times further it goes than the median stretch of the record ever does.
_EXCEPTIONAL = 4.0
# Rows on either side that go with it.
_MARGIN = 8
# More than this share of the rows is a way of running.
_LARGEST_SHARE = 0.2
# In fewer, the stretches are too short to say what is usual.
_FEWEST_ROWS = 200


def find_episodes(tags: Mapping[str, Vector], rows: int) -> tuple[Mask, list[tuple[str, slice]]]:
    """The rows of episodes, and each stretch of them with the tag that accounts for most of it."""
    taken, odd = np.zeros(rows, bool), dict[str, Mask]()
    if rows >= _FEWEST_ROWS:
        odd = {name: found for name, x in tags.items() if (found := _odd_rows(x)).any()}
    kept = {}
    for name in sorted(odd, key=lambda name: np.count_nonzero(odd[name])):
        more = taken | maximum_filter1d(odd[name], 2 * _MARGIN + 1)
        if more.mean() <= _LARGEST_SHARE:
            taken, kept[name] = more, odd[name]
    return taken, [(max(kept, key=lambda x: kept[x][part].sum()), part) for part in runs_in(taken)]


def _odd_rows(readings: Vector) -> Mask:
    starts = block_edges(len(readings), STRETCHES)[:-1]

    def usual(values: Vector | Indices) -> float:
        return float(quantile(np.maximum.reduceat(values, starts), 0.5))

    distance, run = np.abs(readings - quantile(readings, 0.5)), repeats(readings)
    is_far = distance > _EXCEPTIONAL * usual(distance) + 4 * np.spacing(np.abs(readings).max())
    longest = _EXCEPTIONAL * (usual(run) + HELD_ROWS)
    # A constant is never frozen.
    if run.max() <= longest or usual(run) >= HELD_ROWS:
        return is_far
    # A whole run is frozen if its end is.
    ends = np.flatnonzero(np.diff(run, append=0) <= 0)
    return is_far | np.repeat(run[ends] > longest, np.diff(ends, prepend=-1))
