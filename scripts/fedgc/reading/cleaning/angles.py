"""Angles in degrees, which jump where they wrap around though nothing has happened."""

from collections.abc import Mapping

import numpy as np

from fedgc.core.arrays import Vector

_TURN = 360
# An arc of this size that the normal rows never enter has room for the jump.
_FREE_ARC = 90


def centre_of(degrees: Vector) -> int | None:
    """Roughly the middle of the arc that the angle keeps to, or None if it goes right round."""
    levels = np.unique(degrees % _TURN)
    arcs = np.diff(levels, append=levels[0] + _TURN)
    if arcs.max() < _FREE_ARC:
        return None
    return int(round(levels[arcs.argmax()] + arcs.max() / 2 + _TURN / 2, -1)) % _TURN


def parts_of(name: str, centres: Mapping[str, int | None]) -> list[str]:
    """The columns that stand for this one."""
    return [f"{name} (sin)", f"{name} (cos)"] if centres.get(name, 0) is None else [name]


def without_wraps(
    values: Mapping[str, Vector], centres: Mapping[str, int | None]
) -> dict[str, Vector]:
    """Each angle within half a turn of its centre, or if it has none as its sine and cosine."""
    result: dict[str, Vector] = {}
    for name, column in values.items():
        parts = [column]
        if (centre := centres.get(name)) is not None:
            # Rounding keeps the number of decimals that the file shows.
            parts = [(column - _TURN * np.rint((column - centre) / _TURN)).round(10)]
        elif name in centres:
            parts = [np.sin(np.radians(column)), np.cos(np.radians(column))]
        result |= dict(zip(parts_of(name, centres), parts, strict=True))
    return result


def seems_to_wrap(column: Vector) -> bool:
    """Whether it spans one turn, and jumps from end to end more often than halfway."""
    low, high = column.min(), column.max()
    if not (0 <= low <= high <= _TURN or -_TURN / 2 <= low <= high <= _TURN / 2):
        return False
    jumps = np.abs(np.diff(column)) / _TURN
    return bool(jumps.max() > 0.9 and (jumps > 0.75).sum() > (np.abs(jumps - 0.5) < 0.25).sum())
