"""What a step in each tag would score, by putting steps into the held-out normal rows."""

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.diagnosis.upsets.boxes import past_boxes
from fedgc.diagnosis.upsets.evidence import STEP_SIZES
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.adapting import Adaptation, adapted
from fedgc.diagnosis.upsets.site.channels import LONG_WINDOW, Series
from fedgc.diagnosis.upsets.site.filters import Filters
from fedgc.diagnosis.upsets.site.limits import Limits

_ROWS, _TRIALS, _MISSED = 50, 40, 0.1
# Later rows wander more than normal ones.
_CAUTION = 1.4


def reached_scores(
    filters: Filters, limits: Limits, normal: Series, shift: Matrix, settled: Matrix
) -> Matrix:
    """(varying tags, STEP_SIZES) what nine steps in ten reach within 50 rows, up and down alike.

    Levels are in deviations from the normal median, and `shift` and `settled` are the settled
    surprise and level. Only the tag's own channels count, which errs on the side of caution.
    """
    tags, rows = normal.level.shape
    starts = np.linspace(0, max(rows - LONG_WINDOW - _ROWS, 0), _TRIALS).astype(int)
    trials = (starts[:, None] + np.arange(LONG_WINDOW + _ROWS)).clip(max=rows - 1)
    step = (np.arange(trials.shape[1]) >= LONG_WINDOW).astype(np.float32)
    response = (_own_responses(filters, step) / limits.unit[..., None])[:, :, None]
    surprise, offset, level = (x[:, trials] for x in (normal.surprise, normal.offset, normal.level))
    shift, settled = (x[:, trials[:, :1]] for x in (shift, settled))
    centre, weight = (x[:, :tags, None, None] for x in (limits.centre, limits.weight))
    reached = np.empty((2, tags, len(STEP_SIZES)))
    for side, place in np.ndindex(2, len(STEP_SIZES)):
        size = np.float32(STEP_SIZES[place] * (1 - 2 * side) / _CAUTION)
        moved = level + size * step
        series = Series(
            surprise + size * response[0], offset + size * response[1], moved, step > -1
        )
        away = channels.nearer(moved, moved - settled)
        found = channels.measured(series, shift, away, limits.is_steady)[..., LONG_WINDOW:]
        raw = ((found - centre) * weight).reshape(len(found), -1, _ROWS)
        # A limit gives way while a score builds up, and can keep a slow one just below it.
        scores, _, _ = adapted(raw, Adaptation.at_rest(raw.shape[1] - 1), limits.is_steady)
        reached[side, :, place] = np.quantile(
            scores.reshape(tags, _TRIALS, -1).max(axis=2), _MISSED, axis=1
        )
    # A step counts only if every larger one is seen too.
    return np.minimum.accumulate(reached.min(axis=0)[:, ::-1], axis=1)[:, ::-1].clip(min=0)


def _own_responses(filters: Filters, step: Matrix) -> Matrix:
    """(2, tags, rows) how each tag's surprise and offset answer a step in that tag."""
    tags, width = len(filters.offset), len(filters.precision)
    own = np.arange(tags)
    slopes = filters.surprise[:, : -width - 1].reshape(tags, -1, width)[own, :, own]
    past = past_boxes(step[None], filters.box_ends, slice(0, len(step)))
    present = [np.diag(x[:, -width:])[:, None] * step for x in (filters.surprise, filters.offset)]
    return np.array([present[0] + slopes @ past, present[1]], dtype=np.float32)
