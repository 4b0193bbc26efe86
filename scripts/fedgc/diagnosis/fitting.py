"""The steps from the messages to a plant, which the stages, the commands and Python all take."""

from collections.abc import Sequence
from dataclasses import replace

from fedgc.diagnosis.changes.periods import Periods
from fedgc.diagnosis.dynamics import examine
from fedgc.diagnosis.plant import Plant
from fedgc.diagnosis.upsets.normal import Normal
from fedgc.links.message import Message
from fedgc.links.settings import EdgeSettings
from fedgc.links.tags.effects import from_messages, from_record
from fedgc.reading.record import Record


def plant_of_messages(
    messages: Sequence[Message],
    settings: EdgeSettings,
    periods: Periods | None = None,
    offsets: Sequence[str] = (),
) -> Plant:
    """The server's work."""
    findings, dynamics = examine(messages, settings, periods, offsets)
    return Plant(findings=findings, effects=from_messages(findings), dynamics=dynamics)


def completed(plant: Plant, record: Record, normal: Normal | None) -> Plant:
    """With what only the record's holder can add. Gains are not covered by a privacy budget."""
    effects = plant.effects if plant.findings.is_private else from_record(plant.findings, record)
    return replace(plant, effects=effects, normal=normal, notes=record.warnings)
