"""The rows that the settings start, end and exclude leave out."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from fedgc.core.arrays import Mask
from fedgc.core.messages import FedGCError
from fedgc.reading.clocks.grid import Grid
from fedgc.reading.clocks.parsing import UNDATED, ClockScale
from fedgc.reading.clocks.zones import zone_named
from fedgc.settings import ReadingSettings


def unwanted_rows(grid: Grid, scale: ClockScale, settings: ReadingSettings) -> dict[str, Mask]:
    """By reason. Both ends of a period belong to it."""

    def beyond(bound: str | int | None, setting: str, is_end: bool) -> Mask:
        place = np.arange(1, len(grid.time) + 1)
        if isinstance(bound, str):
            place, bound = grid.time, _instant(bound, setting, is_end, scale, settings.time_zone)
        return place < 0 if bound is None else place > bound if is_end else place < bound

    excluded = np.zeros(len(grid.time), dtype=bool)
    for first, last in settings.exclude:
        before, after = beyond(first, "exclude", False), beyond(last, "exclude", True)
        if (before & after).any():
            raise FedGCError(f"reading.exclude: {first} is after {last}. Give the start first.")
        excluded |= ~before & ~after
    before, after = beyond(settings.start, "start", False), beyond(settings.end, "end", True)
    return {"before start": before, "after end": after, "in an excluded period": excluded}


def _instant(text: str, setting: str, is_end: bool, scale: ClockScale, zone: str | None) -> int:
    where = f'reading.{setting}: "{text}"'
    if scale in UNDATED:
        raise FedGCError(f"{where} cannot be found, as the files have no dates. Give a row number.")
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise FedGCError(f"{where} is not a time like 2024-03-31 14:05:00.") from None
    if is_end and len(text) <= len("2024-03-31"):
        time += timedelta(days=1, microseconds=-1)
    if time.tzinfo is None and zone:
        time = time.replace(tzinfo=zone_named(zone))
    if (time.tzinfo is None and scale is ClockScale.OFFSET) or (
        time.tzinfo and scale is ClockScale.LOCAL
    ):
        cure = "Write it as the files do, or set reading.time_zone."
        raise FedGCError(f"{where} and the files' clock do not both have a zone. {cure}")
    return int(pd.Timestamp(time).as_unit("us").asm8.astype(np.int64))
