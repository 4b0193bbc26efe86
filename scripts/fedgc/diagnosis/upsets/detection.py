"""How alarms and events compare with labels. No row gets credit for another's alarm."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedgc.core.arrays import Indices, Mask, runs_in

_NAMING = re.compile(r"(?i)attack[ _](?!flag$|label$)(.+)")


@dataclass(frozen=True)
class Measure:
    """Beside each value stands what a detector that always alarms would get."""

    measure: str
    value: float
    always_alarm: float


def against_labels(
    alarm: Mask, events: Sequence[tuple[int, int, str]], labels: Mapping[str, Indices]
) -> list[Measure]:
    """`events` are (first row, last row, root). A label such as attack_P1 names its process."""
    if "" not in labels:
        return []
    ours = _measures(alarm, events, labels)
    always = _measures(np.ones_like(alarm), [(0, len(alarm) - 1, "")], labels)
    return [Measure(name, value, always.get(name, math.nan)) for name, value in ours.items()]


def _measures(
    alarm: Mask, events: Sequence[tuple[int, int, str]], labels: Mapping[str, Indices]
) -> dict[str, float]:
    marked = labels[""] > 0
    attacks = runs_in(marked)
    hits = int(np.sum(alarm & marked))
    recall = _share(hits, marked.sum())
    false_rate = _share(alarm.sum() - hits, int(np.sum(~marked)))
    delays = [int(alarm[rows].argmax()) for rows in attacks if alarm[rows].any()]
    waited = [np.mean(np.cumsum(alarm[rows]) == 0) for rows in attacks]
    roots = [
        next(
            (root for first, last, root in events if first < rows.stop and last >= rows.start), None
        )
        for rows in attacks
    ]
    found = {
        "attack rows that alarm": recall,
        "normal rows that alarm": false_rate,
        "precision of rows": _share(hits, alarm.sum()),
        "F1 of rows": _share(2 * hits, alarm.sum() + marked.sum()),
        "attacks": len(attacks),
        "attacks with an event": sum(root is not None for root in roots),
        "events outside attacks": sum(
            not marked[first : last + 1].any() for first, last, _ in events
        ),
        "median delay in rows": float(np.median(delays)) if delays else math.nan,
        # BATADAL's (Taormina and others, 2018): half for speed, and half for balanced accuracy.
        "competition score": (1 - np.mean(waited) + (recall + 1 - false_rate) / 2) / 2,
    }
    named = [
        {
            match[1].casefold()
            for name, own in labels.items()
            if (match := _NAMING.fullmatch(name)) and own[rows].any()
        }
        for rows in attacks
    ]
    if any(named) and "" not in roots:
        found["attacks whose labels name a process"] = sum(map(bool, named))
        found["of those, with that process as root"] = sum(
            root is not None and root.casefold() in own
            for root, own in zip(roots, named, strict=True)
        )
    return {name: float(value) for name, value in found.items()}


def _share(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
