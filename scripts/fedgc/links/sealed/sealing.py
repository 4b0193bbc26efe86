"""A site's work in a sealed exchange: its offer, its check of the plan, and what it seals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import FedGCError, listing, progress
from fedgc.core.regression import lagged_products
from fedgc.links.message import InnovationMessage, blind_spots
from fedgc.links.sealed import protocol
from fedgc.links.sealed.plan import Offer, Plan, planned
from fedgc.links.server.innovation_test.spectral_lines import remove_lines
from fedgc.links.server.innovation_test.stacking import as_innovations, stacked
from fedgc.links.site.sending import site_message
from fedgc.reading.record import Record
from fedgc.settings import MOST_SERIES, EdgeSettings

# What is summed, each under keys of its own. The squares give White's variance.
LAYERS = ("series", "squares")
# Beside a row with this share of a series' squares, another site's rows show at a correlation of
# about its root, 0.3.
_SPIKE_SHARE = 0.09
# Nine tenths of a Gaussian series' squares lie in 44% of its rows, and of a switch's in very few.
_MOST_OF_THE_SQUARES, _FEW_ROWS = 0.9, 0.1


@dataclass(frozen=True, kw_only=True)
class OwnSums:
    """What the analyst reads of one site without unmasking. None of it belongs to a row.

    Attributes
    ----------
    sensors, names : the columns that vary, and the one that each series comes from
    steps : (layers, series) what one integer step is worth
    products : (lags + 1, series, series) the mean lagged products within the site
    autocovariance : (series, lags from 0)
    glitchy : the columns of which lone readings were left out
    """

    sensors: list[str]
    names: list[str]
    steps: Matrix
    products: Matrix
    kurtosis: Vector
    autocovariance: Matrix
    input_share: float
    blind_spots: list[str]
    glitchy: list[str]


@dataclass(frozen=True)
class Sealed:
    """`parts` has, for each other site, one for each layer."""

    own: OwnSums
    parts: dict[str, list[protocol.Part]]


def series_of(record: Record, settings: EdgeSettings) -> InnovationMessage:
    """The message that a site would send, as innovations. It never leaves the site."""
    plain = site_message(record, settings)
    if not (plain.order and (message := as_innovations(plain)).order):
        raise FedGCError(
            f"No sensor of {plain.process} varies, but as a fixed cycle or ramp, so there is "
            "nothing to seal. Choose other --columns."
        )
    if message.order > MOST_SERIES:
        raise FedGCError(f"A site seals at most {MOST_SERIES} series. Lower --max-states.")
    # States are named after their closest sensors.
    place = [plain.sensors.index(message.sensors[i]) for i in message.sensor_of]
    return replace(message, sensors=plain.sensors, sensor_of=np.array(place), unsent=plain.unsent)


def check_plan(plan: Plan, own: Offer) -> None:
    cure = "Send nothing, and ask the analyst for a plan made from the offers as they were sent."
    if own not in plan.offers:
        fault = "has another offer or key for" if own.process in plan.series else "lacks"
        raise FedGCError(
            f"The plan {fault} {own.process}: it was altered, or made from an earlier offer. {cure}"
        )
    if plan != planned(plan.offers, plan.analyst_key, plan.max_lag):
        raise FedGCError(
            "The plan's rows, lags or series are not those that its offers allow, so its sums "
            f"might give the rows away. {cure}"
        )


def layers_of(message: InnovationMessage, plan: Plan) -> tuple[list[protocol.Integers], OwnSums]:
    """The integers to mask, on the plan's rows, and the sums that need no other site."""
    stack = stacked([message], *plan.shared, plan.lags)
    kept = np.arange(plan.series[message.process])
    stack = replace(stack.only(kept), series=stack.series[kept])
    remove_lines(stack)
    squares = stack.series**2
    centred = (squares - squares.sum(axis=1, keepdims=True, dtype=float) / plan.rows) * stack.is_row
    layers, steps = zip(*map(protocol.as_integers, (stack.series, centred)), strict=True)
    rounded = layers[0] * steps[0][:, None]
    size = fft.next_fast_len(rounded.shape[1] + plan.memory, real=True)
    autocovariance = fft.irfft(np.abs(fft.rfft(rounded, size)) ** 2, size)[:, : plan.memory + 1]
    return list(layers), OwnSums(
        sensors=message.sensors,
        names=stack.sensor,
        steps=np.array(steps),
        products=lagged_products(rounded, plan.lags) / plan.rows,
        kurtosis=np.sum(squares**2, axis=1, dtype=float) / plan.rows,
        autocovariance=autocovariance / plan.rows,
        input_share=message.input_share,
        blind_spots=blind_spots(message),
        glitchy=list(message.unsent.glitches),
    )


def masked_parts(
    layers: list[protocol.Integers], process: str, private_key: str, plan: Plan
) -> dict[str, list[protocol.Part]]:
    parts: dict[str, list[protocol.Part]] = {}
    others = [offer for offer in plan.offers if offer.process != process]
    for other in progress(others, "sealing", unit="site"):
        part = protocol.first_part if process < other.process else protocol.second_part
        keys = (protocol.shared_key(private_key, other.public_key, plan.digest, x) for x in LAYERS)
        parts[other.process] = [
            part(key, layer, plan.series[other.process], plan.lags)
            for key, layer in zip(keys, layers, strict=True)
        ]
    return parts


def poorly_hidden(message: InnovationMessage, record: Record) -> Iterator[str]:
    """Sums hide a row among the others, which fails where a few rows make up a series."""
    switches, spikes = [], []
    for i, series in enumerate(message.series[: message.order - message.swings]):
        name, squares = (
            message.sensors[message.sensor_of[i]],
            np.sort(series.astype(float) ** 2)[::-1],
        )
        shares = np.cumsum(squares) / squares.sum()
        readings = record.column(message.process, name)[0]
        is_sparse = shares[int(_FEW_ROWS * len(shares))] > _MOST_OF_THE_SQUARES
        if is_sparse or np.isin(readings, [readings.min(), readings.max()]).all():
            switches.append(name)
        if shares[0] > _SPIKE_SHARE:
            spikes.append(name)
    cure = "Leave out with --columns what is sensitive."
    if switches:
        yield (
            f"{listing(switches)}: switch-like, and sums hide that poorly. A site that got hold "
            f"of the sums could tell when such a tag moved. {cure}"
        )
    if spikes:
        yield (
            f"{listing(spikes)}: one spike outweighs the other rows, and sums hide that poorly. "
            "The analyst can roughly rebuild every site's innovations around it, so tell the "
            f"other owners. {cure}"
        )
