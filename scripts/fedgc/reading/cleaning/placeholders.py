"""Numbers such as -7999 that a logger writes when it has no reading."""

import numpy as np

from fedgc.core.arrays import Vector

# A logger may have two codes on either side.
_CODES_A_SIDE = 2
_RANGES_AWAY = 5
_SAMPLE, _OUTER = 2000, 20
# These need not repeat, nor lie as far out.
_USUAL_CODES = (-999, -999.25, -9999, -32768, -99999, -999999)


def placeholders_in(values: Vector) -> list[float]:
    """The values that repeat exactly, far outside the others.

    Equipment rests or saturates between -9 and 100, so of those values only -1 can be one.
    """
    # Sorting all values is slow, and of those in the middle a few will do.
    known = values[np.isfinite(values)]
    sample = np.unique(known[:: 1 + len(known) // _SAMPLE])
    if len(middle := sample[_OUTER:-_OUTER]):
        known = np.append(known[(known < middle[0]) | (known > middle[-1])], middle)
    levels, counts = np.unique(known, return_counts=True)
    if (aside := min(_CODES_A_SIDE, (len(levels) - 1) // 2)) < 1:
        return []
    low, high = levels[aside], levels[-1 - aside]
    # A few levels are a set point's or a state's, whose range says little.
    reach = high - low if len(levels) >= 10 else 20 * max(abs(low), abs(high), 1)
    below = low - (reach / 2 if low > 0 and len(levels) >= 10 else _RANGES_AWAY * reach)
    above = max(high + _RANGES_AWAY * reach, 2 * high, 100)
    is_far = ((levels < below) & ((levels == -1) | (levels <= -9))) | (levels > above)
    # A machine may well spend much of its time at full speed.
    is_usual = (counts > len(values) / 5) & (levels > 0) & (levels < 9999)
    is_code = np.isin(levels, _USUAL_CODES) & (levels < low - reach / 10)
    is_odd = (counts > 1) | (np.abs(levels) > 1e30) | (np.abs(levels) % 1000 == 999)
    return levels[is_code | (is_far & is_odd & ~is_usual)].tolist()
