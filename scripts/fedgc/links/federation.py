"""Every site's work and the server's in one place, as far as the verdicts on the links."""

from collections.abc import Sequence

from fedgc.core.messages import mapped
from fedgc.links.findings import Findings
from fedgc.links.server.conclusions import conclude
from fedgc.links.site.sending import site_message
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings


def find_links(record: Record, settings: EdgeSettings, offsets: Sequence[str] = ()) -> Findings:
    messages = mapped(
        lambda name: site_message(record.only(name), settings), record.processes, "sites"
    )
    return conclude(messages, settings, offsets)[0]
