"""What a private message is charged for: the most rows that one logged reading fills."""

import math

from fedgc.core.messages import FedGCError, listing
from fedgc.reading.record import Record

NOT_COVERED = (
    "the sensors' names; the clock; when each tag was logged or missing, which sets the size of "
    "the noise; the number of states; and what was decided from whole columns: the scaling and "
    "mixing that made the states, placeholders, which tags log on change, and where angles wrap. "
    "A value that the export itself repeats or interpolates counts as several readings."
)


def longest_reach(record: Record, process: str) -> int:
    """The holds of readings that share an instant start on one row, so the longest covers all."""
    return max(_held(record, process).values(), default=1)


def cost_of_holds(record: Record, process: str) -> list[str]:
    """A warning with its cure, if holding costs this process any noise."""
    if not (held := _held(record, process)):
        return []
    tags = (f"{name} ({held[name]:,})" for name in sorted(held, key=lambda name: -held[name]))
    reach = longest_reach(record, process)
    return [
        f"{process}: one reading is held for up to {reach:,} rows, so the privacy noise is "
        f"{math.sqrt(reach):.1f} times as large, to keep the stated ε. Rows by tag: "
        f"{listing(tags)}. For less noise, set reading.max_hold to 0 if these are holes, set "
        "reading.resample to a slow tag's interval, or list the tag in reading.ignore_columns."
    ]


def _held(record: Record, process: str) -> dict[str, int]:
    if record.reach is None:
        raise FedGCError(
            "The record is from an earlier release, which did not count how long readings are "
            "held, so no ε can be stated. Delete record.parquet, and run again."
        )
    return {name: record.reach[name] for name in record.processes[process] if name in record.reach}
