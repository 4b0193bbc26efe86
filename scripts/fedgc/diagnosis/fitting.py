"""The steps from the messages to a plant, which the stages, the commands and Python all take."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedgc.core.codec import about_of
from fedgc.diagnosis.changes.periods import Periods
from fedgc.diagnosis.dynamics import examine
from fedgc.diagnosis.plant import Plant
from fedgc.links.message import Message
from fedgc.links.tags.effects import from_messages, from_record
from fedgc.monitor.plant_model import Normal
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings


def plant_of_messages(
    messages: Sequence[Message],
    settings: EdgeSettings,
    periods: Periods | None = None,
    offsets: Sequence[str] = (),
) -> Plant:
    """The server's work."""
    findings, dynamics = examine(messages, settings, periods, offsets)
    return Plant(findings=findings, effects=from_messages(findings), dynamics=dynamics)


def with_files_sent(plant: Plant, paths: Sequence[Path]) -> Plant:
    """With these further messages counted in their senders' totals."""
    senders = dict(plant.findings.processes)
    for path in paths:
        site = senders[name := about_of(path)["process"]]
        senders[name] = replace(site, total_bytes=(site.bytes_sent or 0) + path.stat().st_size)
    return replace(plant, findings=replace(plant.findings, processes=senders))


def completed(plant: Plant, record: Record, normal: Normal | None) -> Plant:
    """With what only the record's holder can add. Gains are not covered by a privacy budget."""
    effects = plant.effects if plant.findings.is_private else from_record(plant.findings, record)
    return replace(plant, effects=effects, normal=normal, notes=record.warnings)
