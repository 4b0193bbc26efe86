"""The data card: what a record holds, and every decision that was made in reading it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any

import numpy as np

from fedgc.reading.clocks.units import as_datetime
from fedgc.reading.notes import Notes
from fedgc.reading.record import Record


@dataclass(frozen=True)
class Origin:
    """How the files became even rows. `in_utc` says whether their times had a zone."""

    files: Sequence[Mapping[str, Any]] = ()
    seconds_between_rows: float | None = None
    in_utc: bool = False
    rows_left_out: Mapping[str, int] = field(default_factory=dict)
    values_held: Mapping[str, int] = field(default_factory=dict)


def data_card(record: Record, origin: Origin, notes: Notes) -> dict[str, Any]:
    def spelled(row: int) -> str | None:
        if record.time is None:
            return None
        moment = as_datetime(record.time[row].astype(np.int64))
        return moment.replace(tzinfo=UTC if origin.in_utc else None).isoformat()

    assert record.scales is not None
    return {
        "rows_used": len(record.values),
        "segments": int(record.segment[-1]) + 1,
        "start": spelled(0),
        "end": spelled(-1),
        "seconds_between_rows": origin.seconds_between_rows,
        "processes": record.processes,
        "inputs": list(record.inputs),
        "dropped": notes.dropped,
        "files": list(origin.files),
        "rows_left_out": dict(origin.rows_left_out),
        "values_held_forward": {
            name: count for name, count in origin.values_held.items() if name not in notes.dropped
        },
        "mean_and_deviation": dict(zip(record.columns, record.scales.tolist(), strict=True)),
        "decisions": list(dict.fromkeys(notes.decisions)),
        "warnings": list(dict.fromkeys(notes.warnings)),
    }
