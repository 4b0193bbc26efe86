"""An event's tags around its time, in their own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Vector
from fedgc.monitor.diagnosis import Diagnosis
from fedgc.monitor.model import NormalTag
from fedgc.monitor.root_cause import Event
from fedgc.report.charts import Frame

# Some calm rows to compare with, and not so many in all that the onset is squeezed.
_LEAD_IN, _MOST_ROWS = 60, 400
_WIDTH, _HEIGHT = 520, 52


@dataclass(frozen=True, kw_only=True)
class Trend:
    """In SVG coordinates. `lines` are its unbroken stretches, and `scale` its top and bottom."""

    tag: str
    excursion: str
    lines: list[str]
    band: tuple[float, float]
    scale: tuple[str, str]


def trends_of(diagnosis: Diagnosis, event: Event) -> dict[str, Any]:
    """None without the readings, as at a server, or if the event began before them."""
    later = diagnosis.later
    if later is None or not len(later.stamps) or event.first < later.stamps[0]:
        return {"trends": []}
    first, last = np.searchsorted(later.stamps, [event.first, event.last]).tolist()
    start = max(first - _LEAD_IN, 0)
    stop = min(last + _LEAD_IN, start + _MOST_ROWS, len(later.stamps))
    normal, readings = diagnosis.normal.sites[event.root].tags, later.readings.get(event.root, {})
    return {
        "trends": [
            _trend(
                tag,
                x[start:stop],
                normal[tag],
                _excursion(x[start:first], x[first : last + 1], normal[tag]),
            )
            for tag in event.sensors
            if (x := readings.get(tag)) is not None and tag in normal
        ],
        "span": [
            _WIDTH * (min(row, stop - 1) - start) / max(stop - start - 1, 1)
            for row in (first, last)
        ],
        "ticks": ticks(diagnosis, later.stamps[start:stop]),
    }


def ticks(diagnosis: Diagnosis, stamps: Indices) -> list[tuple[float, str, str]]:
    """Each label of a time axis: its place from 0 to 1, its text and its anchor."""
    anchors = {0.0: "start", 0.5: "middle", 1.0: "end"} if len(stamps) else {}
    return [
        (place, diagnosis.moment(stamps[round(place * (len(stamps) - 1))]), anchor)
        for place, anchor in anchors.items()
    ]


def _excursion(before: Vector, during: Vector, normal: NormalTag) -> str:
    before, during = before[~np.isnan(before)], during[~np.isnan(during)]
    usual = f"normally {normal.low:.4g}" + f" to {normal.high:.4g}" * (normal.high > normal.low)
    if not len(during):
        return f"no reading; {usual}"
    level = float(np.median(before)) if len(before) else normal.mean
    if len(during) > 1 and not np.ptp(during):
        return f"stood at {during[0]:.4g}, after {level:.4g}; {usual}"
    furthest = during[np.argmax(np.abs(during - level))]
    return f"went from {level:.4g} to {furthest:.4g} ({furthest - level:+.4g}); {usual}"


def _trend(tag: str, values: Vector, normal: NormalTag, excursion: str) -> Trend:
    known = np.flatnonzero(~np.isnan(values))
    low, high = values[known].min(initial=normal.low), values[known].max(initial=normal.high)
    frame, across = Frame(_WIDTH, _HEIGHT, low, high), np.linspace(0, _WIDTH, len(values))
    return Trend(
        tag=tag,
        excursion=excursion,
        lines=[
            " ".join(f"{across[row]:.1f},{frame.y(values[row])}" for row in stretch)
            for stretch in np.split(known, 1 + np.flatnonzero(np.diff(known) > 1))
        ],
        band=(frame.y(normal.high), frame.y(normal.low)),
        scale=(f"{high:.4g}", f"{low:.4g}"),
    )
