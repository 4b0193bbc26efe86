"""Taking more rows as normal, without the rows that the model was fitted on."""

from dataclasses import replace

import numpy as np

from fedgc.core.messages import FedGCError
from fedgc.diagnosis.upsets.later import Later
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.channels import Channel
from fedgc.diagnosis.upsets.site.checking import columns_of, interval_of, pieces
from fedgc.diagnosis.upsets.site.following import entered_from, follow
from fedgc.diagnosis.upsets.site.freezing import was_lively
from fedgc.diagnosis.upsets.site.model import Acceptance, SiteNormal
from fedgc.diagnosis.upsets.site.room import margin_of
from fedgc.diagnosis.upsets.site.scoring import raw_scores

# The accepted rows' highest score becomes this, where 1 is the limit.
_SCORE_AFTER = 0.5
# Below the limit, since the like of these rows may score higher. Calm channels are not dulled.
_UNUSUAL = 0.8


@np.errstate(over="ignore")
def accept_rows(model: SiteNormal, rows: Later) -> SiteNormal:
    """With one more acceptance, unless the process has no reading in these rows."""
    if not (limits := model.limits):
        raise FedGCError("This model is of an earlier release, and cannot accept rows. Fit again.")
    readings, tags = columns_of(model, rows), len(model.tags)
    if not (has_reading := ~np.isnan(readings[:tags]).all(axis=0)).any():
        return model
    readings, stamps = readings[:, has_reading], rows.stamps[has_reading]
    described = [*model.tags.values(), *model.inputs.values()]
    mean, low, high = np.array([(tag.mean, tag.low, tag.high) for tag in described]).T
    # The rows may start in their new state, whose coming must be accepted with it.
    first, middle = readings[:, 0], np.nan_to_num(np.ma.median(np.ma.masked_invalid(readings), 1))
    stays = (low <= first) & (first <= high) & (low <= middle) & (middle <= high)
    past, lively = entered_from(model, np.where(stays, first, mean)), np.ones(tags, bool)
    interval, highest = interval_of(model, rows), np.zeros((len(Channel), tags + 1))
    for _, grid, _ in pieces(readings, stamps, interval, stamps[:1] - round(interval)):
        piece, past = follow(model, grid, past)
        lively = was_lively(piece.series.level, piece.run, lively)
        raw = raw_scores(model, limits, piece, channels.settled(piece.series.level), lively)
        highest, lively = np.maximum(highest, raw.max(axis=2)), lively[:, -1]
    own = readings[:tags]
    levels = np.array([np.fmin.reduce(own, axis=1), np.fmax.reduce(own, axis=1)])
    levels = np.where(np.isnan(levels), limits.median, levels)
    margin = margin_of(levels, model, limits)
    by_tag = highest[:, :-1].max(axis=0)
    acceptance = Acceptance(
        room=np.where(highest > _UNUSUAL, highest / _SCORE_AFTER, 1),
        leads=by_tag >= by_tag.max() / 2,
        bounds=np.array(
            [
                np.minimum(levels[0] - margin, limits.extremes[0]),
                np.maximum(levels[1] + margin, limits.extremes[1]),
            ]
        ),
        levels=levels,
    )
    return replace(model, accepted=[*model.accepted, acceptance])
