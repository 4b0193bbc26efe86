"""Tags that have settled at a level at which they never stayed in the normal rows."""

from dataclasses import replace
from math import nan

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.diagnosis.upsets.evidence import Notice
from fedgc.diagnosis.upsets.site.channels import (
    LONG_WINDOW,
    LOOK_BACK,
    SETTLING_LAG,
)
from fedgc.diagnosis.upsets.site.limits import Limits
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.diagnosis.upsets.site.ranks import trailing_median

# In deviations beyond the normal levels. The gap keeps a wandering tag to one notice.
_OPENS, _CLOSES = 1.0, 0.25


def followed(
    model: SiteNormal,
    limits: Limits,
    readings: Matrix,
    level: Matrix,
    stamps: Indices,
    notices: list[Notice],
) -> list[Notice]:
    """The `notices`, brought up to date. `level` is where each tag has settled.

    `readings` and `level` have LOOK_BACK earlier rows in front, and `stamps` SETTLING_LAG.
    """
    standing = {notice.sensor: notice for notice in notices if notice.end is None}
    result = [notice for notice in notices if notice.end is not None]
    for tag, (sensor, described) in enumerate(model.tags.items()):
        low, high = limits.levels[:, tag]
        deviation, normal = described.deviation, float(limits.median[tag])
        settled, notice, row = level[tag, LOOK_BACK:], standing.get(sensor), 0
        beyond = np.maximum(low - settled, settled - high)
        opens, closes = beyond > _OPENS * deviation, beyond <= _CLOSES * deviation
        if not (notice or opens.any()):
            continue
        # The settled level lags, and would be a blend of the old and the new.
        lately = trailing_median(readings[tag], LONG_WINDOW - 1)[-len(settled) :]
        off = np.maximum(low - lately, lately - high)
        is_off = opens & (off > _OPENS * deviation)
        while True:
            turns = (closes if notice else opens)[row:]
            stop = row + int(turns.argmax()) if turns.any() else len(settled)
            if notice:
                latest = float(np.append(notice.level, lately[row:stop][is_off[row:stop]])[-1])
                notice = replace(
                    notice, level=latest, deviations=(latest - normal) / (deviation or nan)
                )
            if stop == len(settled):
                break
            if notice:
                result.append(replace(notice, end=int(stamps[stop]), is_back=False))
            window = readings[tag, LOOK_BACK + stop - SETTLING_LAG : LOOK_BACK + stop]
            opened = Notice(
                process=model.process,
                sensor=sensor,
                start=int(stamps[stop + _turn(window, normal, lately[stop])]),
                normal=normal,
                level=float(settled[stop]),
            )
            notice, row = None if notice else opened, stop
        result += [replace(notice, is_back=bool(off[-1] <= _CLOSES * deviation))] if notice else []
    return result


def _turn(readings: Vector, old: float, new: float) -> int:
    """The row that best parts the readings near the `old` level from those near the `new`."""
    is_new = np.abs(readings - new) < np.abs(readings - old)
    return int(np.cumsum(np.append(0, np.where(is_new, 1, -1))).argmin())


def with_acceptance(model: SiteNormal, notice: Notice) -> Notice:
    if notice.sensor not in model.tags:
        return notice
    tag = list(model.tags).index(notice.sensor)
    margin = _OPENS * model.tags[notice.sensor].deviation
    ranges = (each.levels[:, tag] for each in model.accepted)
    is_accepted = any(low - margin <= notice.level <= high + margin for low, high in ranges)
    return replace(notice, is_accepted=is_accepted)
