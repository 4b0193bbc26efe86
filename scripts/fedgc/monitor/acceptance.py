"""Acceptances: periods that the user took as normal, and the new rows that they cover.

An accepted period is divided into *states*, each a group of rows with like readings. Its rows
within the training range form one state, and the others as many as they need. For each state, the
acceptance stores the range of its readings, and how far each limit would have had to be raised.

Limits are raised that far while the new readings are near that state, and at no other time. A
reading between two states is not near either, so a long period with many faults covers only those
faults. Nor does the time of a row matter: a fault that outgrows its acceptance alarms again.

`fedgc.monitor.score.accept_rows` scores the period, and needs no training data for that.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from scipy.ndimage import maximum_filter1d

from fedgc.core.arrays import Indices, Mask, Matrix, Vector
from fedgc.monitor.detectors import (
    LONG_WINDOW,
    LOOK_BACK,
    in_deviations,
    select_detectors,
)
from fedgc.monitor.model import Acceptance, AcceptedState, SiteModel
from fedgc.monitor.operation import Operation

# An acceptance lowers the period's highest score to this, where 1 is the limit.
_ACCEPTED_SCORE = 0.5
# Only limits that scored above this are raised. It is below 1, as a similar period may score more.
_RAISED_ABOVE = 0.8
# The next such period may go further by a quarter of how far this one went. That margin is kept
# between these many standard deviations, so that neither noise alarms nor a gross step is covered.
_MARGIN_SHARE = 0.25
_MARGIN_DEVIATIONS = (2.0, 20.0)
# The filters and the detectors' windows still show a state for this long after it has ended.
_LINGERING_ROWS = 2 * LONG_WINDOW + 1
# The number of the state that has the rows within the training range.
_ORDINARY = 0


def learn_acceptance(
    model: SiteModel, level: Matrix, raw: Iterable[Matrix], operation: Operation | None
) -> Acceptance:
    """Learn a period's states, and how far each needs the limits raised.

    Parameters
    ----------
    level : (tags, rows)
        The latest reading in each of the period's running rows.
    raw : arrays of shape (detectors, tags + 1, some rows)
        The raw scores of the same rows, batch by batch.
    operation : Operation or None
        The stops and the ranges that the period adds.
    """
    labels = _group_rows(model, level)
    ranges = [_range_of(model, level[:, labels == k]) for k in range(labels.max(initial=0) + 1)]
    is_unusual = labels != _ORDINARY
    # The jump back to the training range belongs to the state that it ends.
    rows = np.arange(len(labels))
    last_unusual = np.maximum.accumulate(np.where(is_unusual, rows, -_LINGERING_ROWS))
    owners = np.where(rows - last_unusual < _LINGERING_ROWS, labels[last_unusual.clip(0)], labels)
    highest = np.zeros((len(ranges), *model.limits.weight.shape))
    start = 0
    for batch in raw:
        own = slice(start, start + batch.shape[-1])
        start = own.stop
        for state, levels in enumerate(ranges):
            is_member = owners[own] == state
            if state != _ORDINARY:
                # The next such period may begin in a neighbouring state.
                is_near = _unlikeness(model, levels, level[:, own]).max(axis=0) == 0
                is_member |= is_near & is_unusual[own]
            highest[state] = np.maximum(highest[state], batch[..., is_member].max(-1, initial=0))

    multipliers = np.where(highest > _RAISED_ABOVE, highest / _ACCEPTED_SCORE, 1)
    by_tag = highest[..., :-1].max(axis=1)
    levels = _range_of(model, level)
    extremes = model.limits.extremes
    return Acceptance(
        detectors=model.limits.detectors,
        multiplier=multipliers.max(axis=0),
        leads=np.any(by_tag > by_tag.max(axis=1, keepdims=True).clip(_RAISED_ABOVE) / 2, axis=0),
        bounds=np.array([np.minimum(levels[0], extremes[0]), np.maximum(levels[1], extremes[1])]),
        levels=levels,
        operation=operation,
        states=[AcceptedState(*state) for state in zip(ranges, multipliers, strict=True)],
        passes=_passes_between_states(model, level),
    )


def apply_acceptances(model: SiteModel, raw: Matrix, level: Matrix) -> tuple[Matrix, Mask]:
    """Lower the (detectors, tags + 1, rows) scores where the rows are near an accepted state.

    `level` has the tags' readings, with `LOOK_BACK` earlier rows in front. Also returns, as (tags,
    rows), where a tag's own reading is that of a state which raises its limits.
    """
    is_accepted = np.zeros((len(level), raw.shape[-1]), bool)
    if not model.accepted:
        return raw, is_accepted
    is_rare = (level < model.per_tag("low")) | (level > model.per_tag("high"))
    is_shown = _lingering_maximum(is_rare) | (raw[:, :-1].max(axis=0) > _ACCEPTED_SCORE)
    divisor = np.ones(raw.shape, np.float32)
    for period in model.accepted:
        is_led = is_shown[period.leads].any(axis=0)
        multiplier, is_near = _multiplier_by_row(model, period, level)
        np.maximum(divisor, multiplier, out=divisor, where=is_led)
        is_accepted |= is_near & is_led
    return raw / divisor, is_accepted


def steps_despite_acceptances(model: SiteModel, steps: Vector) -> Vector:
    """Raise the step in each tag that is sure to be seen, in its own units, for the acceptances.

    A step is seen if it passes the raised limit, or if it leaves the accepted readings behind.
    """
    varies = model.per_tag("deviation")[:, 0] > 0
    result = steps
    for period in model.accepted:
        multiplier = period.multiplier[:, :-1].max(axis=0)
        ranges = [model.limits.extremes, *(state.levels for state in period.all_states)]
        reaches = [np.abs(x - model.limits.median) + 2 * _margin(model, x) for x in ranges]
        beyond = np.max(reaches, axis=(0, 1))
        # A constant scores the same however far it moves.
        needed = np.where(varies, np.minimum(steps * multiplier, beyond), beyond)
        result = np.where(multiplier > 1, np.maximum(result, needed), result)
    return result


def _multiplier_by_row(model: SiteModel, period: Acceptance, level: Matrix) -> tuple[Matrix, Mask]:
    """Return how far one period raises each limit on each row, and where each tag is near it.

    A row is near a state if every tag is whose limits the period raises. The state then applies for
    `_LINGERING_ROWS`, unless a row meanwhile is near no state and out of the training range. A tag
    that is out of that range is also covered by itself, so that a further fault is put down to its
    own tag, and not to those that run as accepted.
    """
    detectors = model.limits.detectors
    is_raised = period.multiplier[:, :-1].max(axis=0) > 1
    is_passing = _is_passing(model, period, level)

    def likeness_to(levels: Matrix) -> Matrix:
        """Return each tag's likeness, and as the last row that of all together."""
        by_tag = np.maximum(1 - _unlikeness(model, levels, level), is_passing)
        return np.vstack([by_tag, by_tag[is_raised].min(axis=0, initial=1)])

    ordinary = likeness_to(model.limits.extremes)
    by_state = (likeness_to(state.levels) for state in period.all_states)
    cover = 1 - _lingering_maximum(1 - reduce(np.maximum, by_state, ordinary))
    is_out = ordinary < 1
    exponent = np.zeros((len(detectors), *cover.shape), np.float32)
    is_near = np.zeros(cover[:-1].shape, bool)
    for state in period.all_states:
        likeness = likeness_to(state.levels)
        alone = _lingering_maximum(likeness * is_out) * cover
        applies = np.maximum(alone, _lingering_maximum(likeness[-1:]) * cover[-1])
        logs = np.log(select_detectors(state.multiplier, period.detectors, detectors, default=1))
        if applies.any():
            np.maximum(exponent, logs[..., None] * applies, out=exponent)
        is_near |= (likeness[:-1, LOOK_BACK:] == 1) & (logs[:, :-1, None].max(axis=0) > 0)
    return np.exp(exponent), is_near


def _group_rows(model: SiteModel, level: Matrix) -> Indices:
    """Number each row's state. A state has the rows within a margin of its first one."""
    low, high = model.limits.extremes[..., None]
    beyond = level - level.clip(low, high)
    least = _MARGIN_DEVIATIONS[0] * model.per_tag("deviation")
    labels = np.full(level.shape[1], _ORDINARY)
    waiting = np.flatnonzero(np.any(np.abs(beyond) > least, axis=0))
    state = _ORDINARY
    while len(waiting):
        state += 1
        margin = _margin(model, level[:, waiting[:1]].T).T
        is_member = np.all(np.abs(beyond[:, waiting] - beyond[:, waiting[:1]]) <= margin, axis=0)
        labels[waiting[is_member]] = state
        waiting = waiting[~is_member]
    return labels


def _range_of(model: SiteModel, level: Matrix) -> Matrix:
    """Return the (2, tags) lowest and highest readings. Without rows, both are the usual level."""
    if not level.size:
        level = model.limits.median[:, None]
    return np.array([level.min(axis=1), level.max(axis=1)])


def _margin(model: SiteModel, levels: Matrix) -> Matrix:
    """Return how far readings may pass accepted `levels`, in their shape (ends, ..., tags)."""
    least, most = np.multiply.outer(_MARGIN_DEVIATIONS, model.per_tag("deviation")[:, 0])
    excursion = np.abs(levels - model.limits.median).max(axis=0)
    # Zero means a dead sensor or a halt, so the margin of a low reading must not reach it.
    share = _MARGIN_SHARE * np.minimum(excursion, np.abs(levels))
    return share.clip(least, np.where(most > 0, most, np.inf))


def _unlikeness(model: SiteModel, levels: Matrix, level: Matrix) -> Matrix:
    """Tell how unlike the (2, tags) accepted `levels` each of the (tags, rows) readings is.

    It is 0 within a margin of them. Levels drift, so it rises to 1 only over a second margin.
    """
    sides = [levels[0, :, None] - level, level - levels[1, :, None]]
    in_margins = [
        np.where(margin > 0, in_deviations(beyond, margin), 2 * (beyond > 0))
        for beyond, margin in zip(sides, _margin(model, levels)[..., None], strict=True)
    ]
    return (np.maximum(*in_margins) - 1).clip(0, 1)


def _leaps(model: SiteModel, level: Matrix, margins: int) -> Matrix:
    """Return the direction of each move from one row to the next, or 0 if within some `margins`."""
    moves = np.diff(level, prepend=level[:, :1])
    return np.sign(moves) * (np.abs(moves) > margins * _margin(model, level.T[None])[0].T)


def _passes_between_states(model: SiteModel, level: Matrix) -> Mask:
    """Tell which tags were read on their way to another state, as a pump is that spins up."""
    # Noise often moves a reading by one margin, and seldom by two.
    leaps = _leaps(model, level, margins=2)
    return np.any(leaps[:, 1:] * leaps[:, :-1] > 0, axis=1)


def _is_passing(model: SiteModel, period: Acceptance, level: Matrix) -> Mask:
    """Tell where such a tag is on its way again. Each start is sampled at other readings."""
    if period.passes is None:
        return np.zeros(level.shape, bool)
    low, high = period.bounds[..., None]
    is_moving = _leaps(model, level, margins=1) != 0
    return period.passes[:, None] & is_moving & (low < level) & (level < high)


def _lingering_maximum(values: Matrix | Mask) -> Matrix:
    """Return the maximum of the last `_LINGERING_ROWS`, without the `LOOK_BACK` rows in front."""
    return maximum_filter1d(values, _LINGERING_ROWS, origin=_LINGERING_ROWS // 2)[:, LOOK_BACK:]
