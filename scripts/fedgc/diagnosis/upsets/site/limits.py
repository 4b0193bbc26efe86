"""Each tag's limit on each channel, from the normal rows. No tag's trouble lifts another's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.regression import block_edges
from fedgc.diagnosis.upsets.evidence import STEADY_TAIL
from fedgc.diagnosis.upsets.site.channels import CLIP, LASTING, Channel, Series
from fedgc.diagnosis.upsets.site.ranks import quantile

# Each is scored by a fit to the rest. Fewer leave that fit short of rows, and more cost time.
STRETCHES = 5
_NORMAL_90TH = 1.645
# A block holds a whole burst, so that it counts once. Of 20 blocks, the rare share is one.
_BLOCK_ROWS, _FEWEST_BLOCKS = 100, 20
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


def block_size(rows: int) -> int:
    return min(max(rows // _FEWEST_BLOCKS, 1), _BLOCK_ROWS)


def block_maxima(values: NDArray[Any]) -> NDArray[Any]:
    rows = values.shape[-1]
    return np.maximum.reduceat(values, np.arange(0, rows, block_size(rows)), axis=-1)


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
