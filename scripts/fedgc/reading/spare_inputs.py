"""Inputs that a preset suggests. Nobody asked for them, so they must cost the record nothing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedgc.core.messages import FedGCError, listing
from fedgc.reading.names import Processes, selected
from fedgc.reading.reader import IN_NO_PROCESS, read_record
from fedgc.reading.record import Record
from fedgc.settings import ReadingSettings

_RISK = "What they drive can look like a link."


def read_with_spare_inputs(
    files: Sequence[Path], processes: Processes, settings: ReadingSettings, spare: Sequence[str]
) -> tuple[Record, dict[str, Any]]:
    """As `read_record`. The inputs are taken if no process has one, and the rows stay the same."""
    record, card = read_record(files, processes, settings)
    found = selected(spare, record.conventions["columns"])
    ignored = selected(settings.ignore_columns, found)
    if not found:
        card["decisions"].append(f"The files lack the preset's inputs, {listing(spare)}. {_RISK}")
    wanted = [name for name in found if name not in ignored]
    if {card["dropped"].get(name) for name in wanted} != {IN_NO_PROCESS}:
        return record, card
    try:
        fuller, its_card = read_record(files, processes, settings, inputs=wanted)
    except FedGCError as error:
        cause = f"reading them fails ({error})"
    else:
        if np.array_equal(fuller.values, record.values):
            its_card["decisions"].append("The inputs are the preset's. For none, set inputs to [].")
            return fuller, its_card
        cause = f"they change the record ({len(fuller.values):,} rows for {len(record.values):,})"
    warning = (
        f"{listing(wanted, 3)}: not taken as inputs, since {cause}. {_RISK} To insist on them, "
        "list them under inputs."
    )
    card["warnings"].append(warning)
    return replace(record, warnings=[*record.warnings, warning]), card
