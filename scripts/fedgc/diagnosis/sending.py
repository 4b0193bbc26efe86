"""A site's message, on every route. A site's job imports this, so it loads none of the monitor."""

from fedgc.core.privacy.accounting import PrivacyBudget
from fedgc.diagnosis.oscillations.peaks import with_peaks
from fedgc.links.message import Message
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.sending import site_message
from fedgc.reading.record import Record


def message_of(
    record: Record, settings: EdgeSettings, budget: PrivacyBudget | None = None
) -> Message:
    """From the record of the site's one process."""
    return with_peaks(site_message(record, settings, budget), record)
