"""Limits that give way to lasting trouble, so that no alarm lasts for ever, and then come back.

Each tag's limit on each channel, from the normal rows. No tag's trouble lifts another's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedgc.core.arrays import Mask, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.regression import block_edges
from fedgc.monitor.detectors import (
    CLIP,
    LASTING,
    SETTLING_ROWS,
    Channel,
    Series,
    quantile,
)
from fedgc.monitor.messages import STEADY_TAIL

# Above this score a limit gives way. Single rows scatter widely, and a lasting offset that was held
# just below its limit would cross it again and again, so theirs do so sooner.
_HIGH = np.where(
    np.isin(np.arange(len(Channel)), [Channel.NOISE, Channel.SHIFT, Channel.AWAY]), 0.8, 0.5
)
# Faster growth hides a fault that builds up, and faster sinking lets the same trouble alarm anew.
# Both were tuned on the benchmarks.
_GROWTH, _SINKING = 1 + 1 / 30, 1 - 1 / 500
# What a gross fault has added is soon given back, or the next one would hide behind it.
_FAR_RAISED, _FAST_SINKING, _CALM_ROWS = 2.0, 1 - 1 / 25, 25
# For this many rows a steady process is held to its normal state.
_PATIENCE = 1000
# A calm row undoes this much of a high one, so that trouble that comes and goes adds up too.
_CALM_WORTH = 0.2
# A peak halves in about 70 rows, so that an old one does not keep a new fault from being news.
_FADING = 0.99
# A score is news at this many times its tag's peak of some rows ago.
_NEWS, _NEWS_LAG = 3.0, 8


@dataclass(frozen=True)
class Adaptation:
    """
    Attributes
    ----------
    gain : (channels, tags + 1) how many times each limit is raised
    high_rows : (channels, tags + 1) rows above the limit, less a share of those below it since
    calm_rows : (channels, tags + 1) rows in succession far below the limit
    peaks : (2, tags + 1, rows) the fading peaks of the quick channels, and of all
    """

    gain: Matrix
    high_rows: Matrix
    calm_rows: Matrix
    peaks: Matrix

    @classmethod
    def at_rest(cls, tags: int) -> Self:
        shape = len(Channel), tags + 1
        return cls(
            np.ones(shape), np.zeros(shape), np.zeros(shape), np.zeros((2, tags + 1, _NEWS_LAG))
        )

    @property
    def has_long_been_frozen(self) -> Mask:
        return self.gain[Channel.FROZEN] > _FAR_RAISED

    @property
    def is_dull(self) -> Mask:
        return self.gain[[Channel.AWAY, Channel.LASTING_SHIFT]].max(axis=0) > _FAR_RAISED


def adapted(raw: Matrix, before: Adaptation, is_steady: bool) -> tuple[Matrix, Mask, Adaptation]:
    """Each tag's scores, and which of them are news, from (channels, tags + 1, rows)."""
    state = np.array([before.gain, before.high_rows, before.calm_rows])
    best = _best_scores(raw, state, is_steady)
    # In logarithms, a peak that fades is a running maximum.
    with np.errstate(divide="ignore"):
        logs = np.log(np.concatenate([before.peaks[..., -1:], best], axis=2))
    faded = np.log(_FADING) * np.arange(logs.shape[2])
    peaks = np.exp(np.maximum.accumulate(logs - faded, axis=2) + faded)
    peaks = np.concatenate([before.peaks, peaks[..., 1:]], axis=2)
    is_news = np.any(best > _NEWS * peaks[..., :-_NEWS_LAG], axis=0)
    return (
        best[1],
        is_news,
        Adaptation(state[0], state[1], state[2], peaks[..., -_NEWS_LAG:].copy()),
    )


def scores_from_rest(raw: Matrix, is_steady: bool) -> Matrix:
    """The scores alone, with no limit raised at first. `raw` may lack the last channels."""
    state = np.zeros((3, *raw.shape[:2]))
    state[0] = 1
    return _best_scores(raw, state, is_steady)[1]


def _best_scores(raw: Matrix, state: Matrix, is_steady: bool) -> Matrix:
    """(2, tags, rows) of the quick channels, and of all. `state` is updated."""
    best = np.zeros((2, *raw.mT.shape[1:]), dtype=np.float32)
    for channel, own in enumerate(raw):
        is_lasting = int(channel >= Channel.LASTING_NOISE)
        patience = is_lasting * (_PATIENCE if is_steady else SETTLING_ROWS)
        by_row, (gain, high_rows, calm_rows) = np.ascontiguousarray(own.T), state[:, channel]
        _adapt(by_row, _HIGH[channel], patience, gain, high_rows, calm_rows, best[is_lasting])
    np.maximum(best[0], best[1], out=best[1])
    return best.mT


@compiled
def _adapt(
    raw: Matrix,
    high: float,
    patience: int,
    gain: Vector,
    high_rows: Vector,
    calm_rows: Vector,
    best: Matrix,
) -> None:
    """Updates the last four by one channel's (rows, tags). With no jumps, it vectorises."""
    for row in range(len(raw)):
        for tag in range(len(gain)):
            raised, waited = gain[tag], high_rows[tag]
            score = raw[row, tag] / raised
            best[row, tag] = max(best[row, tag], score)
            calm = calm_rows[tag] + 1 if score < high / _FAR_RAISED else 0.0
            is_over = (raised > _FAR_RAISED) & (calm >= _CALM_ROWS)
            sunk = max(raised * (_FAST_SINKING if is_over else _SINKING), 1.0)
            grown = raised * _GROWTH if waited >= patience else raised
            rested = max(waited - _CALM_WORTH, 0.0) if sunk == 1 else waited
            high_rows[tag] = min(waited + 1, 2.0 * patience) if score > high else rested
            gain[tag], calm_rows[tag] = grown if score > high else sunk, calm


# Each is scored by a fit to the rest. Fewer leave that fit short of rows, and more cost time.
STRETCHES = 5
_NORMAL_90TH = 1.645
# The share of blocks whose maxima count for nothing.
_RARE = 0.05
# Real plants go well beyond their normal reach without a fault, and single rows most of all.
_MARGINS = {Channel.JUMP: 4.0, Channel.NOISE: 1.7, Channel.SHIFT: 1.7, Channel.AWAY: 2.0}
# Smaller, as it is over the very highest normal row. All margins were tuned on the benchmarks.
_STEADY_MARGIN = 1.35
# The channels on which a steady process is held closely.
CLOSE = [channel for channel in Channel if channel < LASTING.stop and channel != Channel.AWAY]
# However a tag has wandered, a step of this many of its deviations is seen.
_FARTHEST_AWAY = 6.0
# Deviations between stretches, beyond which a process is not steady.
_STEADY_OFFSET, _STEADY_NOISE = 0.6, 0.2
# A daily cycle of load would average out of longer stretches, and still vary from day to day.
_LEVEL_ROWS = 300


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A score is ``(channel - centre) * weight``, where the weight is 1 over the limit.

    Attributes
    ----------
    is_steady : whether the process kept its level and its noise throughout the normal rows
    unit : (2, tags) the robust deviation of each innovation and offset
    centre, weight : (channels, tags + 1)
    median : (tags,) of the readings
    extremes, levels : (2, tags) the lowest and highest reading, and settled level
    """

    is_steady: bool
    unit: Matrix
    centre: Matrix
    weight: Matrix
    median: Vector
    extremes: Matrix
    levels: Matrix


def robust_deviation(centred: Matrix) -> Matrix:
    return quantile(np.abs(centred), 0.9) / _NORMAL_90TH


def is_steady(series: Series) -> bool:
    """Whether every tag's mean offset and noise are alike in all stretches of the normal rows."""
    stretches = max(series.offset.shape[1] // _LEVEL_ROWS, STRETCHES)
    offset = _stretch_means(series.offset.clip(-CLIP, CLIP), stretches)
    noise = np.log(
        np.sqrt(_stretch_means(series.innovation.clip(-CLIP, CLIP) ** 2, STRETCHES)) + 0.05
    )
    return bool(np.all((offset.std(axis=1) < _STEADY_OFFSET) & (noise.std(axis=1) < _STEADY_NOISE)))


def _stretch_means(values: Matrix, stretches: int) -> Matrix:
    edges = block_edges(values.shape[1], stretches)
    return np.add.reduceat(values, edges[:-1], axis=1) / np.diff(edges)


def centres(found: Matrix) -> Matrix:
    """Of the normal rows' (channels, tags + 1, rows)."""
    centre, own = np.zeros(found.shape[:2], found.dtype), slice(Channel.OUT_OF_RANGE)
    centre[own] = quantile(found[own, :, :: 1 + found.shape[-1] // 4096], 0.5)
    return centre


def weights(
    maxima: Matrix, centre: Matrix, least_away: Vector, steady: bool, spent: float
) -> Matrix:
    """From the `maxima` of blocks of normal rows. `spent` is the share that episodes touched.

    `least_away` is each varying tag's robust deviation over its plain one.
    """
    varying = slice(len(least_away))
    usual = np.sort(maxima)[..., int(min(1 - _RARE + spent, 1) * (maxima.shape[-1] - 1))]
    limit = np.full(centre.shape, np.inf)
    reach = _no_less_than_typical(usual - centre, varying)
    for channel, margin in _MARGINS.items():
        limit[channel] = margin * reach[channel]
    if steady:
        closer = _STEADY_MARGIN * _no_less_than_typical(maxima.max(axis=-1) - centre, varying)
        limit[CLOSE] = np.minimum(limit, closer)[CLOSE]
    farthest = _FARTHEST_AWAY - centre[Channel.AWAY, varying]
    limit[Channel.AWAY, varying] = limit[Channel.AWAY, varying].clip(least_away, farthest)
    limit[:, varying.stop : -1], limit[Channel.AWAY, -1] = np.inf, np.inf
    limit[Channel.OUT_OF_RANGE :] = 1
    return 1 / np.maximum(limit, 0.01).astype(np.float32)


def steady_scales(held_out: Matrix) -> Vector:
    """What to divide each channel's scores by, from their highest on each held-out row.

    A channel with a heavy tail gives way by itself first, so that it does not dull the others.
    """
    own = quantile(held_out, 1 - STEADY_TAIL).clip(1, 2)
    return own * quantile((held_out / own[:, None]).max(axis=0), 1 - STEADY_TAIL).clip(0.5, 1)


def _no_less_than_typical(reach: Matrix, varying: slice) -> Matrix:
    """A reach rests on a few rows, so an innovation's is raised to the median tag's."""
    if varying.stop:
        typical = quantile(reach[:, varying], 0.5)[:, None]
        typical[Channel.AWAY] = 0
        reach[:, varying] = np.maximum(reach[:, varying], typical)
    return reach
