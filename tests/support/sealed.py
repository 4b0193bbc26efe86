"""A whole sealed exchange in memory, beside the plain messages of the same sites."""

from fedgc.api import _prepared
from fedgc.exchange.plan import Offer, planned
from fedgc.exchange.protocol import new_private_key, public_key
from fedgc.exchange.sealing import Sealed, layers_of, masked_parts, series_of
from fedgc.exchange.sums import conclude_sealed
from fedgc.links.tables import edge_table


def offered(processes, inputs=None, max_lag=None, max_states=64):
    """Return each site's message, each site's private key, and the plan for their offers."""
    given, settings = _prepared(processes, inputs, max_states=max_states)
    record = given.record
    messages = {name: series_of(record.only(name), settings) for name in record.processes}
    keys = {name: new_private_key() for name in messages}
    offers = [Offer.of_message(messages[name], public_key(key)) for name, key in keys.items()]
    return messages, keys, planned(offers, public_key(new_private_key()), max_lag)


def exchanged(processes, **options):
    """Return what the analyst reads in each site's sealed file, and the plan."""
    messages, keys, plan = offered(processes, **options)
    sealed = {}
    for name, message in messages.items():
        layers, own = layers_of(message, plan)
        sealed[name] = Sealed(own, masked_parts(layers, name, keys[name], plan))
    return sealed, plan


def sealed_edges(processes, **options):
    """Return the table of edges that a sealed exchange gives."""
    return edge_table(conclude_sealed(*exchanged(processes, **options), fdr=0.05, file_bytes={}))
