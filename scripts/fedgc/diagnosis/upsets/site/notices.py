"""Tags that have settled at a level at which they never stayed in the normal rows."""

from dataclasses import replace
from math import nan

import numpy as np

from fedgc.core.arrays import Indices, Matrix
from fedgc.diagnosis.upsets.evidence import Notice
from fedgc.diagnosis.upsets.site.limits import Limits
from fedgc.diagnosis.upsets.site.model import SiteNormal

# In deviations beyond the normal levels. The gap keeps a wandering tag to one notice.
_OPENS, _CLOSES = 1.0, 0.25


def followed(
    model: SiteNormal, limits: Limits, level: Matrix, since: Indices, notices: list[Notice]
) -> list[Notice]:
    """The `notices`, brought up to date. `level` has settled on each row from the stamp `since`."""
    low, high = limits.levels[..., None]
    beyond, deviation = np.maximum(low - level, level - high), model.each("deviation")
    opens, closes = beyond > _OPENS * deviation, beyond <= _CLOSES * deviation
    standing = {notice.sensor: notice for notice in notices if notice.end is None}
    result = [notice for notice in notices if notice.end is not None]
    for tag, sensor in enumerate(model.tags):
        notice, row, normal = standing.get(sensor), 0, float(limits.median[tag])
        while True:
            turns = (closes if notice else opens)[tag, row:]
            stop = row + int(turns.argmax()) if turns.any() else len(since)
            if notice and (is_off := opens[tag, row:stop]).any():
                latest = float(level[tag, row:stop][is_off][-1])
                size = (latest - normal) / (float(deviation[tag, 0]) or nan)
                notice = replace(notice, level=latest, deviations=size)
            if stop == len(since):
                break
            if notice:
                result.append(replace(notice, end=int(since[stop])))
            opened = Notice(
                process=model.process, sensor=sensor, start=int(since[stop]), normal=normal
            )
            notice, row = None if notice else opened, stop
        result += [notice] if notice else []
    return result


def with_acceptance(model: SiteNormal, notice: Notice) -> Notice:
    if notice.sensor not in model.tags:
        return notice
    tag = list(model.tags).index(notice.sensor)
    margin = _OPENS * model.tags[notice.sensor].deviation
    ranges = (each.levels[:, tag] for each in model.accepted)
    is_accepted = any(low - margin <= notice.level <= high + margin for low, high in ranges)
    return replace(notice, is_accepted=is_accepted)
