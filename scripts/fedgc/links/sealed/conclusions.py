"""The analyst's work: from the sealed contents to a verdict on every ordered pair."""

from collections.abc import Iterator, Mapping
from itertools import combinations, permutations

import numpy as np

from fedgc.core.messages import listing
from fedgc.links.findings import Findings, Removed, Sender
from fedgc.links.sealed.plan import Plan
from fedgc.links.sealed.sealing import Sealed
from fedgc.links.sealed.sums import SumSample
from fedgc.links.server.couplings import LEAST_CORRELATION
from fedgc.links.server.evidence import Pair, TimeScale
from fedgc.links.server.grades import FIRM_LEVEL, graded
from fedgc.links.server.innovation_test.measuring import all_links
from fedgc.links.server.innovation_test.search import Search
from fedgc.links.server.innovation_test.testing import SCALE_RATIO
from fedgc.links.server.verdicts import Circumstances, judged


def conclude_sealed(
    sealed: Mapping[str, Sealed], plan: Plan, fdr: float, file_bytes: Mapping[str, int]
) -> Findings:
    """The findings go to the sites, so they hold no sums, and no equation fitted to them."""
    sample, aligned = SumSample.unsealed(sealed, plan), plan.shared[0]
    sites = {name: site.own for name, site in sealed.items()}
    known = Circumstances(
        blind_spots={name: [*own.blind_spots, *plan.costs(name)] for name, own in sites.items()},
        input_shares={name: own.input_share for name, own in sites.items()},
        coupled=_moving_together(sample),
        rows=plan.rows,
        reach=plan.lags,
        offsets=aligned.offsets,
    )
    verdicts = judged(graded(list(_scales(sample)), [], fdr), known)
    left_out = [line for own in sites.values() for line in own.blind_spots]
    left_out += [
        f"{name}: lone readings of {listing(own.glitchy)} were left out as glitches. If they are "
        "real, a link that only they show is not seen."
        for name, own in sites.items()
        if own.glitchy
    ]
    limits = (
        "A sealed exchange gives no gains, couplings, changes, oscillations or diagnosis. It "
        f"searches one time scale, and may miss a slow link or a delay beyond {plan.lags} samples."
    )
    return Findings(
        links=[verdicts[pair] for pair in permutations(sites, 2)],
        processes={
            name: Sender(
                sensors=own.sensors,
                rows=sum(plan.offer_of(name).segment_rows),
                sent=plan.series[name],
                order=plan.series[name],
                noise_identified=False,
                warnings=[],
                epsilon=None,
                delta=None,
                message_bytes=file_bytes.get(name),
            )
            for name, own in sites.items()
        },
        fdr=fdr,
        rows_used=plan.rows,
        max_lag=plan.lags,
        interval_seconds=aligned.interval,
        warnings=[limits, *plan.warnings, *left_out],
        removed=Removed(drift_terms=1),
        equations={},
        left_out=left_out,
        reaches={"1": plan.lags},
        is_sealed=True,
    )


def _scales(sample: SumSample) -> Iterator[TimeScale]:
    """A slow link is faint in single rows, so those that are sure are measured in means too."""
    reach, evidence = sample.terms.lags, all_links(Search(sample))[0]
    sure = {pair for pair, found in evidence.items() if found.p_value < FIRM_LEVEL}
    yield TimeScale(1, reach, evidence)
    while sure and sample.terms.lags >= 2 * SCALE_RATIO:
        sample = sample.of_means(SCALE_RATIO)
        in_means = all_links(Search(sample))[0]
        yield TimeScale(sample.labels.scale, reach, {pair: in_means[pair] for pair in sure})


def _moving_together(sample: SumSample) -> set[Pair]:
    """Sums cannot test a coupling, but they do show where an absent link is in doubt."""
    own = {name: sample.labels.innovations_of(name) for name in sample.labels.members}
    present = np.abs(sample.terms.products[0])
    pairs = combinations(own, 2)
    return {(a, b) for a, b in pairs if present[np.ix_(own[a], own[b])].max() >= LEAST_CORRELATION}
