"""A site's message, on every route. A site's job imports this, so it loads none of the monitor."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.codec import kind_of, opened_archive, write_archive
from fedgc.core.privacy import PrivacyBudget
from fedgc.diagnosis.oscillations.peaks import with_peaks
from fedgc.exchange.disclosure import reconstruction
from fedgc.links.message import InnovationMessage, Message
from fedgc.links.message_file import checked_reconstruction
from fedgc.links.site.sending import site_message
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings

_CURE = "Have it made again, and use it unchanged."


def message_of(
    record: Record, settings: EdgeSettings, budget: PrivacyBudget | None = None
) -> Message:
    """From the record of the site's one process."""
    return with_peaks(site_message(record, settings, budget), record)


def with_reconstruction(message: Message, record: Record) -> Message:
    """For a message that goes into a file. A private one gets none, as no budget covers it."""
    if isinstance(message, InnovationMessage):
        series = message.series
    elif message.epsilon is None:
        series = message.states.T
    else:
        return message
    readings = dict(zip(record.columns, record.values.T, strict=True))
    return replace(message, reconstruction=reconstruction(series, readings))


def readings_of(record: Record) -> dict[str, Vector]:
    """The monitor also watches the columns that were set aside."""
    aside = {name: x for own in record.set_aside.values() for name, x in own.items()}
    return dict(zip(record.columns, record.values.T, strict=True)) | aside


def add_reconstruction(path: Path, innovations: Matrix, readings: Mapping[str, Vector]) -> None:
    """To a diagnosis message's file. It is for the owner, so the server's dataclass lacks it."""
    with opened_archive(path, kind_of(path), _CURE) as (about, arrays):
        watched = {name: readings[name] for name in about["sensors"] if name in readings}
    write_archive(path, about | {"reconstruction": reconstruction(innovations, watched)}, arrays)


def reconstruction_in(path: Path) -> dict[str, float]:
    with opened_archive(path, kind_of(path), _CURE) as (about, _):
        return checked_reconstruction(about) or {}
