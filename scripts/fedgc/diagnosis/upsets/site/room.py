"""Giving accepted rows' like the room that they needed, and other rows none."""

import numpy as np
from scipy.ndimage import maximum_filter1d

from fedgc.core.arrays import Mask, Matrix
from fedgc.diagnosis.upsets.site.channels import LONG_WINDOW, LOOK_BACK, Channel, Series
from fedgc.diagnosis.upsets.site.model import SiteNormal

# The filters and the windows still show a state for this long after it has ended.
_LINGERING_ROWS = 2 * LONG_WINDOW + 1
_OWN_READING = [Channel.AWAY, Channel.OUT_OF_RANGE]


def with_room(model: SiteNormal, raw: Matrix, series: Series) -> Matrix:
    """Rows are alike if a leading tag is unusual, and no tag that got room is out of bounds."""
    if not model.accepted:
        return raw
    is_rare = (series.level < model.each("low")) | (series.level > model.each("high"))
    is_high = raw[:, :-1].max(axis=0) > 0.5
    scores = raw
    for each in model.accepted:
        marked = each.room[:, :-1].max(axis=0) > 1
        low, high = each.bounds[..., None]
        is_out = _lately((series.level < low) | (series.level > high))
        is_led = _lately(is_rare[each.leads]).any(axis=0) | is_high[each.leads].any(axis=0)
        is_alike = np.broadcast_to(is_led & ~is_out[marked].any(axis=0), raw.shape).copy()
        # A fault on top must be blamed on its own tag, and not on those that run as accepted.
        is_alike[_OWN_READING, :-1] = is_led & ~is_out
        scores = np.minimum(scores, raw / np.where(is_alike, each.room[..., None], 1))
    return scores.astype(np.float32)


def _lately(holds: Mask) -> Mask:
    return maximum_filter1d(holds, _LINGERING_ROWS, origin=_LINGERING_ROWS // 2)[:, LOOK_BACK:]
