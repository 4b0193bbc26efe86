"""One process's rows, as diagnosis takes them."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedgc.core.arrays import Vector
from fedgc.links.message import SegmentClock
from fedgc.reading.record import Record


@dataclass(frozen=True)
class SiteRows:
    """Tags and inputs by name, in the files' units, with NaN in the holes."""

    process: str
    tags: Mapping[str, Vector]
    inputs: Mapping[str, Vector]
    clock: SegmentClock


def site_rows(record: Record) -> SiteRows:
    """Of a record of one process. What screening set aside can go wrong too, so it comes back."""
    ((process, names),) = record.processes.items()
    scales = [(0, 1)] * len(names) if record.scales is None else record.scales
    used = {
        name: mean + deviation * values
        for name, (mean, deviation), values in zip(names, scales, record.values.T, strict=True)
    }
    clock = SegmentClock.of_rows(record.segment, record.step, record.time)
    return SiteRows(process, used | record.set_aside.get(process, {}), record.inputs, clock)
