"""From later files to their rows as they were logged: with holes, and with their attacks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices
from fedgc.core.defaults import as_keywords
from fedgc.core.errors import FedGCError
from fedgc.reading.clocks.parsing import Scale
from fedgc.reading.reader import ReadingSettings, read_as_logged
from fedgc.reading.record import Record


@dataclass(frozen=True)
class LaterNotes:
    """What reading found, beside the readings.

    Attributes
    ----------
    labels : by label, 1 on the rows that it marks. The label "" is any of them.
    """

    in_utc: bool
    labels: dict[str, Indices]
    warnings: list[str]


def read_later(
    files: Sequence[Path],
    tags: Mapping[str, Iterable[str]],
    inputs: Iterable[str],
    reading: Mapping[str, Any],
) -> tuple[Record, LaterNotes]:
    """The record screens nothing, so each process's `tags` are all set aside, in their units."""
    # Here, a reading that stays far outside the others is what is being looked for.
    settings = ReadingSettings(**{**as_keywords(reading), "keep_placeholders": True, "exclude": ()})
    names = [name for own in (*tags.values(), inputs) for name in own]
    timeline, scale, warnings = read_as_logged(files, list(dict.fromkeys(names)), settings)
    if not len(timeline.time):
        raise FedGCError("There are no later rows to check. Check the start and the end.")

    def found(wanted: Iterable[str]) -> dict[str, Any]:
        return {name: timeline.values[name] for name in wanted if name in timeline.values}

    has_dates = scale not in (Scale.ROWS, Scale.ELAPSED)
    record = Record(
        values=np.empty((len(timeline.time), 0)),
        processes={process: [] for process in tags},
        segment=timeline.segment,
        step=timeline.step,
        time=timeline.time.astype("M8[us]") if has_dates else None,
        set_aside={process: found(own) for process, own in tags.items()},
        inputs=found(inputs),
    )
    labels = {name: marked.astype(np.int64) for name, marked in timeline.labels.items()}
    return record, LaterNotes(has_dates and scale is not Scale.LOCAL, labels, warnings)
