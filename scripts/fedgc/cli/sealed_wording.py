"""What the files of a sealed exchange hold, in plain words."""

import textwrap
from pathlib import Path

from fedgc.cli.describing import Lines, clock
from fedgc.exchange.plan import Offer, Plan
from fedgc.exchange.sealing import (
    AnalystSecret,
    Header,
    SiteSecret,
    exchange_kind_of,
    load_exchange_file,
)


def plan_lines(plan: Plan) -> Lines:
    yield (
        f"The plan sums over the {plan.rows:,} rows that all sites have, and can predict from "
        f"earlier ones, at delays of up to {plan.lags} samples:"
    )
    # Quoted, so that no name can pass for two sites, or hide one.
    for offer in plan.offers:
        yield f"  {offer.process!r}: {plan.series[offer.process]} of {offer.series} series"
    yield _fingerprint(plan.digest)


def exchange_file(path: Path) -> Lines:
    if (kind := exchange_kind_of(path)) is Offer:
        offer = load_exchange_file(path, Offer)
        yield f"An offer from {offer.process!r}. The analyst and every other site will see:"
        yield from clock(offer.clock, in_utc=False)
        yield f"- That it has {offer.series} series, and a public key."
        yield "It holds no reading and no tag's name."
    elif kind is Plan:
        yield "A plan. It holds every site's offer, with its clock, and the analyst's public key."
        yield from plan_lines(load_exchange_file(path, Plan))
    elif kind is Header:
        yield from _sealed(load_exchange_file(path, Header))
    elif kind is SiteSecret:
        secret = load_exchange_file(path, SiteSecret)
        yield f"The secret of {secret.offer.process!r}. Never send it."
        yield "With it and the sealed files, the analyst would have every site's innovations."
        yield f"It has served the plan {secret.plan[:8]}." if secret.plan else "It is still unused."
    else:
        plans = ", ".join(x.plan.digest[:8] for x in load_exchange_file(path, AnalystSecret).keys)
        yield f"The analyst's secret, which opens the files of these plans: {plans}. Never send it."
        yield "With it and the sealed files, any one site would have all the others' innovations."


def _sealed(header: Header) -> Lines:
    others = ", ".join(map(repr, header.others))
    yield f"A sealed file from {header.process!r}. It is encrypted, and the analyst alone reads:"
    yield "- The sensors' names, with those that were left out or had glitches."
    yield (
        f"- Of {header.series} series, sums over all {header.rows:,} rows: their products with "
        f"each other at delays of up to {header.lags}, and each one's memory and kurtosis. Also "
        "how much of them any inputs explain."
    )
    yield (
        f"- Those series and their squares under random masks. With the files of {others}, they "
        "give the like sums between the sites."
    )
    yield (
        "It holds no units. Sums hide a row among the others, except for switch-like tags and "
        "around a large spike at any site. An analyst who colludes with one of those sites can "
        "take the masks off. Only the analyst can check that the file is unchanged."
    )
    yield _fingerprint(header.plan)


def _fingerprint(digest: str) -> str:
    return f"Fingerprint: {' '.join(textwrap.wrap(digest, 8))}"
