"""Giving accepted rows' like the room that they needed, and other rows none."""

import numpy as np
from scipy.ndimage import maximum_filter1d

from fedgc.core.arrays import Mask, Matrix
from fedgc.diagnosis.upsets.site.channels import LONG_WINDOW, LOOK_BACK, Series
from fedgc.diagnosis.upsets.site.model import SiteNormal

# The filters and the windows still show a state for this long after it has ended.
_LINGERING_ROWS = 2 * LONG_WINDOW + 1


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
        is_out = _lately(((series.level < low) | (series.level > high))[marked])
        is_led = _lately(is_rare[each.leads]) | is_high[each.leads].any(axis=0)
        scores = np.minimum(scores, raw / np.where(is_led & ~is_out, each.room[..., None], 1))
    return scores.astype(np.float32)


def _lately(holds: Mask) -> Mask:
    """Whether it has held for any of the tags."""
    rows = maximum_filter1d(holds.any(axis=0), _LINGERING_ROWS, origin=_LINGERING_ROWS // 2)
    return rows[LOOK_BACK:]
