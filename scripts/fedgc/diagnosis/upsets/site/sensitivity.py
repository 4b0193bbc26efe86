"""What a step in each tag would score, by putting steps into the held-out normal rows."""

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.regression import past_windows
from fedgc.diagnosis.upsets.evidence import STEP_SIZES
from fedgc.diagnosis.upsets.site import channels
from fedgc.diagnosis.upsets.site.adapting import scores_from_rest
from fedgc.diagnosis.upsets.site.channels import LONG_WINDOW, Series
from fedgc.diagnosis.upsets.site.filters import Filters
from fedgc.diagnosis.upsets.site.limits import Limits
from fedgc.diagnosis.upsets.site.ranks import quantile

# What "would be seen" means, by convention. With 40 trials, a tenth is still four of them.
_ROWS, _TRIALS, _MISSED = 50, 40, 0.1
# Later rows wander more than normal ones.
_CAUTION = 1.4
# The trials of this many tags fit into the processor's cache.
_TAGS_AT_ONCE = 2


def reached_scores(
    filters: Filters, limits: Limits, normal: Series, shift: Matrix, settled: Matrix
) -> Matrix:
    """(varying tags, STEP_SIZES) what nine steps in ten reach within 50 rows, up and down alike.

    Levels are in deviations from the normal median, and `shift` and `settled` are the settled
    innovation and level. Only the tag's own channels count, which errs on the side of caution.
    """
    tags, rows = normal.level.shape
    starts = np.linspace(0, max(rows - LONG_WINDOW - _ROWS, 0), _TRIALS).astype(int)
    trials = (starts + np.arange(LONG_WINDOW + _ROWS)[:, None]).clip(max=rows - 1)
    step = (np.arange(len(trials)) >= LONG_WINDOW).astype(np.float32)
    sizes = (np.r_[STEP_SIZES, -STEP_SIZES] / _CAUTION).astype(np.float32)
    responses = _own_responses(filters, step) / limits.unit[..., None]
    highest = np.empty((tags, len(sizes), _TRIALS), np.float32)
    for first in range(0, tags, _TAGS_AT_ONCE):
        own = slice(first, min(first + _TAGS_AT_ONCE, tags))
        innovation = _with_steps(normal.innovation[own], trials, sizes, responses[0, own])
        offset = _with_steps(normal.offset[own], trials, sizes, responses[1, own])
        level = _with_steps(normal.level[own], trials, sizes, step[None])
        own_shift, own_level = (
            np.tile(x[own, starts], len(sizes)).reshape(-1, 1) for x in (shift, settled)
        )
        away = np.minimum(np.abs(level), np.abs(level - own_level))
        found = [*channels.measured(innovation, offset, own_shift, away, limits.is_steady, _ROWS)]
        centre, weight = (
            x[:, own].repeat(highest[0].size, 1) for x in (limits.centre, limits.weight)
        )
        raw = np.empty((len(found), _ROWS, len(away)), np.float32)
        for channel, values in enumerate(found):
            np.multiply(values.T - centre[channel], weight[channel], out=raw[channel])
        # A limit gives way while a score builds up, and can keep a slow one just below it.
        scores = scores_from_rest(raw.mT, limits.is_steady)
        highest[own] = scores.max(axis=1).reshape(highest[own].shape)
    reached = quantile(highest, _MISSED).reshape(tags, 2, -1).min(axis=1).astype(float)
    # A step counts only if every larger one is seen too.
    return np.minimum.accumulate(reached[:, ::-1], axis=1)[:, ::-1].clip(min=0)


def _with_steps(series: Matrix, trials: Indices, sizes: Vector, response: Matrix) -> Matrix:
    """(tags × sizes × trials, rows). Trials are many and short, so in memory rows come first."""
    added = response.T[..., None, None] * sizes[:, None]
    moved = np.add(series.take(trials, axis=1).swapaxes(0, 1)[:, :, None], added, order="C")
    return moved.reshape(len(trials), -1).T


def _own_responses(filters: Filters, step: Matrix) -> Matrix:
    """(2, tags, rows) how each tag's innovation and offset answer a step in that tag."""
    tags, width = len(filters.offset), len(filters.precision)
    own = np.arange(tags)
    slopes = filters.innovation[:, : -width - 1].reshape(tags, -1, width)[own, :, own]
    past = past_windows(step[None], filters.window_ends, slice(0, len(step)))
    present = [np.diag(x[:, -width:])[:, None] * step for x in (filters.innovation, filters.offset)]
    return np.array([present[0] + slopes @ past, present[1]], dtype=np.float32)
