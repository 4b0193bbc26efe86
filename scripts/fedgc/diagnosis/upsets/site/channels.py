"""A *channel* is one way for a tag to be unusual. Each is linear in the size of the trouble.

Arrays have the tags along their first axis and time along their last. The functions look back
`LOOK_BACK` rows, so their results hold from there on.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from fedgc.core.arrays import Mask, Matrix

SHORT_WINDOW, LONG_WINDOW = 16, 32
# A level has settled once it has held for over half of this many rows.
SETTLING_ROWS = 201
SETTLING_LAG = SETTLING_ROWS // 2
LOOK_BACK = SETTLING_ROWS + LONG_WINDOW
# No single row may fill a window: a pump's ordinary start is a surprise of 50 deviations.
CLIP = 6.0
# A settled surprise below this is chance, and following it would only make normal rows look calm.
_LEAST_SHIFT = 0.5


class Channel(IntEnum):
    # Against the normal state or the settled one, whichever is nearer.
    JUMP = 0
    NOISE = 1
    SHIFT = 2
    AWAY = 3
    # Against the normal state alone. Only a steady process has the first three.
    LASTING_NOISE = 4
    LASTING_SHIFT = 5
    OFFSET = 6
    OUT_OF_RANGE = 7
    FROZEN = 8


LASTING = slice(Channel.LASTING_NOISE, Channel.OUT_OF_RANGE)


@dataclass(frozen=True)
class Series:
    """What is known of each tag on each row.

    Attributes
    ----------
    surprise, offset : in robust deviations; 0 for a constant
    level : the latest reading, in the tag's units
    known : whether that reading is this row's
    """

    surprise: Matrix
    offset: Matrix
    level: Matrix
    known: Mask


def settled(series: Matrix) -> Matrix:
    return trailing_median(series, SETTLING_ROWS)


def nearer(values: Matrix, others: Matrix) -> Matrix:
    return np.where(np.abs(others) < np.abs(values), others, values)


def measured(series: Series, shift: Matrix, away: Matrix, is_steady: bool) -> Matrix:
    """(channels, tags, ..., rows), with zeros for the rules.

    `shift` is the settled surprise, and `away` each reading's distance from its level.
    """
    found = np.zeros((len(Channel), *series.surprise.shape), dtype=np.float32)
    recent = nearer(series.surprise, series.surprise - shift * (np.abs(shift) > _LEAST_SHIFT))
    found[Channel.JUMP] = np.abs(recent)
    found[Channel.NOISE], found[Channel.SHIFT] = _rms_and_mean(recent, SHORT_WINDOW)
    found[Channel.AWAY] = trailing_median(np.abs(away) * series.known, SHORT_WINDOW - 1)
    if is_steady:
        lasting = _rms_and_mean(series.surprise, LONG_WINDOW)
        found[LASTING] = *lasting, _rms_and_mean(series.offset, LONG_WINDOW)[1]
    return found


def with_pool(found: Matrix, varying: int) -> Matrix:
    """With one more tag, the RMS of all, which shows trouble that is spread thin."""
    pool = np.sqrt(np.einsum("cit,cit->ct", found, found) / max(varying, 1))
    pool[[Channel.AWAY, Channel.OUT_OF_RANGE, Channel.FROZEN]] = 0
    return np.concatenate([found, pool[:, None]], axis=1)


def trailing_mean(series: Matrix, window: int) -> Matrix:
    return uniform_filter1d(series, window, mode="constant", origin=(window - 1) // 2)


def _rms_and_mean(series: Matrix, window: int) -> tuple[Matrix, Matrix]:
    clipped = series.clip(-CLIP, CLIP)
    energy = trailing_mean(np.square(clipped), window)
    return np.sqrt(np.abs(energy)), np.abs(trailing_mean(clipped, window))


def trailing_median(series: Matrix, window: int) -> Matrix:
    # SciPy is fast along a single axis only. What spills over from the tag before is never used.
    flat = median_filter(series.ravel(), window, mode="nearest", origin=(window - 1) // 2)
    return flat.reshape(series.shape)
