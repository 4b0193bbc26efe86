"""A whole sealed exchange in memory, beside the plain messages of the same sites."""

from fedgc.api import prepare_fit
from fedgc.exchange.plan import Offer, make_plan
from fedgc.exchange.protocol import new_private_key, public_key
from fedgc.exchange.sealing import SealedContent, integer_layers, mask_layers, prepare_series
from fedgc.exchange.sums import find_sealed_links
from fedgc.links.tables import edge_table


def offered(processes, inputs=None, max_lag=None, max_states=64):
    """Return each site's message, each site's private key, and the plan for their offers."""
    given, settings = prepare_fit(processes, inputs, max_states=max_states)
    record = given.record
    messages = {name: prepare_series(record.only(name), settings) for name in record.processes}
    keys = {name: new_private_key() for name in messages}
    offers = [Offer.of_message(messages[name], public_key(key)) for name, key in keys.items()]
    return messages, keys, make_plan(offers, public_key(new_private_key()), max_lag)


def exchanged(processes, **options):
    """Return what the analyst reads in each site's sealed file, and the plan."""
    messages, keys, plan = offered(processes, **options)
    sealed = {}
    for name, message in messages.items():
        layers, own = integer_layers(message, plan)
        sealed[name] = SealedContent(own, mask_layers(layers, name, keys[name], plan))
    return sealed, plan


def sealed_edges(processes, **options):
    """Return the table of edges that a sealed exchange gives."""
    return edge_table(find_sealed_links(*exchanged(processes, **options), fdr=0.05, file_bytes={}))
