"""Each firm link's step response, and its two tags' trends where the link shows best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Vector
from fedgc.core.regression import rows_since_break
from fedgc.links.gains import TagEffect
from fedgc.reading.record import Record

# It keeps a large plant's page light. tags.csv has every link.
_MOST_SHOWN = 24
# In rows. Fewer show too few movements to compare, and in more the delay cannot be seen.
_SHORTEST, _LONGEST = 80, 500


@dataclass(frozen=True)
class Trends:
    """`source` and `target` are in the files' units, from their lowest value in the stretch."""

    source: Vector
    target: Vector
    start: str


def panels(effects: Sequence[TagEffect], record: Record) -> list[tuple[TagEffect, Trends]]:
    strongest: dict[tuple[str, str], TagEffect] = {}
    for effect in (effect for effect in effects if effect.is_firm):
        strongest.setdefault((effect.source, effect.target), effect)
    return [(effect, _trends(effect, record)) for effect in list(strongest.values())[:_MOST_SHOWN]]


def _trends(effect: TagEffect, record: Record) -> Trends:
    """The stretch in which the target follows most closely what the source makes of it."""
    source, source_unit = record.column(effect.source, effect.source_sensor)
    target, target_unit = record.column(effect.target, effect.target_sensor)
    steps = (
        np.abs(effect.response.band[0])
        if effect.response
        else np.arange(effect.delay + 1) // effect.delay
    )
    rise = int(np.argmax(steps >= steps.max() / 2))
    impulse = np.diff(effect.response.band[0] if effect.response else steps, prepend=0)[
        : 2 * rise + 1
    ]
    expected = np.convolve(source if effect.is_linear else source**2, impulse)[: len(source)]
    depth = rows_since_break(record.segment)
    length = min(int(np.clip(10 * rise, _SHORTEST, _LONGEST)), int(depth.max()) + 1)
    margin = length // 4

    def spread(one: Vector, other: Vector) -> Vector:
        """The covariance over the middle of each stretch."""
        sums = np.pad(np.cumsum([one, other, one * other], axis=1), [(0, 0), (1, 0)])
        sums, middle = sums[:, margin : sums.shape[1] - margin], length - 2 * margin
        means = (sums[:, middle:] - sums[:, :-middle]) / middle
        return means[2] - means[0] * means[1]

    shared = np.abs(spread(expected, target)) / np.sqrt(np.maximum(spread(target, target), 1e-6))
    shared *= spread(source, source) > 1e-6
    start = int(np.where(depth[length - 1 :] >= length - 1, shared, -1).argmax())
    source, target = source[start : start + length], target[start : start + length]
    moment = (
        f"row {start + 1:,}" if record.time is None else str(record.time[start].astype("M8[s]"))
    )
    return Trends(
        source_unit * (source - source.min()),
        target_unit * (target - target.min()),
        moment.replace("T", " "),
    )
