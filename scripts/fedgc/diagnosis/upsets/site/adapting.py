"""Limits that give way to lasting trouble, so that no alarm lasts for ever, and then come back."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedgc.core.arrays import Mask, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.diagnosis.upsets.site.channels import SETTLING_ROWS, Channel

# Above this score a limit gives way. Single rows scatter widely, and a lasting offset that was held
# just below its limit would cross it again and again, so theirs do so sooner.
_HIGH = np.where(
    np.isin(np.arange(len(Channel)), [Channel.NOISE, Channel.SHIFT, Channel.AWAY]), 0.8, 0.5
)
_GROWTH, _SINKING = 1 + 1 / 30, 1 - 1 / 500
# What a gross fault has added is soon given back, or the next one would hide behind it.
_FAR_RAISED, _FAST_SINKING, _CALM_ROWS = 2.0, 1 - 1 / 25, 25
# For this many rows a steady process is held to its normal state.
_PATIENCE = 1000
# A calm row undoes this much of a high one, so that trouble that comes and goes adds up too.
_CALM_WORTH = 0.2
_FADING = 0.99
# A score is news at this many times its tag's peak of some rows ago.
_NEWS, _NEWS_LAG = 3.0, 8
_FIRST_LASTING = int(Channel.LASTING_NOISE)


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
    patience = np.zeros(len(Channel))
    patience[_FIRST_LASTING:] = _PATIENCE if is_steady else SETTLING_ROWS
    state = np.array([before.gain, before.high_rows, before.calm_rows])
    peaks = np.concatenate([before.peaks, np.zeros((2, *raw.shape[1:]))], axis=2)
    best = _adapt(np.ascontiguousarray(raw), patience, state, peaks)
    is_news = np.any(best > _NEWS * peaks[..., :-_NEWS_LAG], axis=0)
    return (
        best[1],
        is_news,
        Adaptation(state[0], state[1], state[2], peaks[..., -_NEWS_LAG:].copy()),
    )


@compiled
def _adapt(raw: Matrix, patience: Vector, state: Matrix, peaks: Matrix) -> Matrix:
    """The best score of the quick channels and of all. The last two arguments are updated."""
    channels, tags, rows = raw.shape
    best = np.zeros((2, tags, rows), dtype=np.float32)
    for tag in range(tags):
        for channel in range(channels):
            raised, waited, calm = (
                state[0, channel, tag],
                state[1, channel, tag],
                state[2, channel, tag],
            )
            for row in range(rows):
                score = raw[channel, tag, row] / raised
                for group in range(channel >= _FIRST_LASTING, 2):
                    best[group, tag, row] = max(best[group, tag, row], score)
                calm = calm + 1 if score < _HIGH[channel] / _FAR_RAISED else 0.0
                if score > _HIGH[channel]:
                    if waited >= patience[channel]:
                        raised *= _GROWTH
                    waited = min(waited + 1, 2 * patience[channel])
                else:
                    is_over = raised > _FAR_RAISED and calm >= _CALM_ROWS
                    raised = max(raised * (_FAST_SINKING if is_over else _SINKING), 1.0)
                    if raised == 1:
                        waited = max(waited - _CALM_WORTH, 0.0)
            state[0, channel, tag], state[1, channel, tag], state[2, channel, tag] = (
                raised,
                waited,
                calm,
            )
        for group in range(2):
            for row in range(rows):
                faded = _FADING * peaks[group, tag, _NEWS_LAG + row - 1]
                peaks[group, tag, _NEWS_LAG + row] = max(faded, best[group, tag, row])
    return best
