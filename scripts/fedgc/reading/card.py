"""The data card: what a record holds, and every decision that was made in reading it."""

from datetime import UTC
from typing import Any

from fedgc.reading.notes import Notes
from fedgc.reading.record import Record


def data_card(record: Record, notes: Notes) -> dict[str, Any]:
    zone = UTC if notes.in_utc else None
    ends = [] if record.time is None else record.time[[0, -1]].tolist()
    start, end = [time.replace(tzinfo=zone).isoformat() for time in ends] or [None, None]
    held = {name: count for name, count in notes.values_held.items() if name not in notes.dropped}
    assert record.scales is not None
    return {
        "rows_used": len(record.values),
        "segments": int(record.segment[-1]) + 1,
        "start": start,
        "end": end,
        "seconds_between_rows": notes.seconds_between_rows,
        "processes": record.processes,
        "inputs": list(record.inputs),
        "dropped": notes.dropped,
        "files": list(notes.files.values()),
        "rows_left_out": notes.rows_left_out,
        "values_held_forward": held,
        "mean_and_deviation": dict(zip(record.columns, record.scales.tolist(), strict=True)),
        "decisions": list(dict.fromkeys(notes.decisions)),
        "warnings": list(dict.fromkeys(notes.warnings)),
    }
