"""The analyst's sums, and the second form of the test's variance and of the strength's interval.

The analyst's work: from the sealed contents to a verdict on every ordered pair.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices
from fedgc.core.messages import listing, progress
from fedgc.exchange.plan import Plan
from fedgc.exchange.protocol import unmasked
from fedgc.exchange.sealing import LAYERS, Sealed
from fedgc.links.evidence import LEAST_CORRELATION, Pair, TimeScale
from fedgc.links.findings import Findings, Removed, Sender
from fedgc.links.grades import FIRM_LEVEL, Circumstances, graded, judged
from fedgc.links.granger import SCALE_RATIO, Search, Selection, all_links
from fedgc.links.regressors import Labels, Term, Terms
from fedgc.links.strength import BlockFit


def mean_products(sealed: Mapping[str, Sealed], plan: Plan) -> Matrix:
    """(layers, lags + 1, now, past), over all sites. The squares have none within a site."""
    blocks = dict(zip(plan.series, block_slices(plan.series.values()), strict=True))
    count, lags = sum(plan.series.values()), plan.lags
    means = np.zeros((len(LAYERS), lags + 1, count, count), dtype=np.float32)
    for name, own in blocks.items():
        means[0, :, own, own] = sealed[name].own.products
    for a, b in progress(list(combinations(blocks, 2)), "unmasking", unit="pair"):
        for layer, parts in enumerate(zip(sealed[a].parts[b], sealed[b].parts[a], strict=True)):
            step = np.outer(sealed[a].own.steps[layer], sealed[b].own.steps[layer])
            both_ways = unmasked(*parts) * step / plan.rows
            means[layer, :, blocks[a], blocks[b]] = both_ways[lags:]
            means[layer, :, blocks[b], blocks[a]] = both_ways[lags::-1].mT
    return means


@dataclass(frozen=True)
class SumFit(BlockFit):
    """One block for all time. `inflation` is (terms, innovations), as `SumSample` gives it."""

    inflation: Matrix

    def standard_errors(self, weights: Matrix) -> Vector:
        """Those of independent Gaussian rows, widened as the test's variance is."""
        spread, slopes = weights @ self.moments, weights[:, : self.terms, self.terms :] ** 2
        gaussian = 2 * np.einsum("sij,sji->s", spread, spread).clip(0) / self.rows.sum()
        widening = np.tensordot(slopes, self.inflation) / (slopes.sum(axis=(1, 2)) + 1e-30)
        return np.sqrt(gaussian * np.maximum(widening, 1))


@dataclass
class SumSample:
    """The search's `Sample`, from sums alone.

    Attributes
    ----------
    squares : (lags + 1, now, past) the covariances of the series' squares
    autocovariance : (series, lags from 0)
    """

    labels: Labels
    terms: Terms
    squares: Matrix
    kurtosis: Vector
    autocovariance: Matrix
    method: str = "sealed"

    @classmethod
    def unsealed(cls, sealed: Mapping[str, Sealed], plan: Plan) -> Self:
        products, squares = mean_products(sealed, plan)
        sites = [sealed[name].own for name in plan.series]
        places = [(name, i) for name, count in plan.series.items() for i in range(count)]
        labels = Labels(
            process=[name for name, _ in places],
            sensor=[name for site in sites for name in site.names],
            is_swing=np.array([i >= plan.innovations(name) for name, i in places]),
            place=np.array([i for _, i in places]),
        )
        kurtosis = np.concatenate([site.kurtosis for site in sites])
        autocovariance = np.vstack([site.autocovariance for site in sites])
        return cls(labels, Terms(products, plan.rows), squares, kurtosis, autocovariance)

    def of_means(self, size: int) -> Self:
        """Of the innovations' means over `size` rows, whose products follow from the same sums."""
        kept = np.flatnonzero(~self.labels.is_swing)
        products, squares = (x[:, kept][:, :, kept] for x in (self.terms.products, self.squares))
        own = _of_means(self.autocovariance[kept].T[..., None, None], size)[..., 0, 0].T
        variances = np.outer(*[np.maximum(own[:, 0], 1e-6)] * 2)
        products = (_of_means(products, size) / np.sqrt(variances)).astype(np.float32)
        return replace(
            self,
            labels=replace(self.labels.only(kept), scale=size * self.labels.scale),
            terms=Terms(products, self.terms.rows // size),
            squares=_of_means(squares, size) / (size * variances),
            kurtosis=3 + (self.kurtosis[kept] - 3) / size,
            autocovariance=own / np.sqrt(np.diag(variances))[:, None],
        )

    def robust_score(self, fit: Selection, tried: Term) -> float:
        return float(fit.statistics[tried] / self.inflation(tried, fit.target))

    def regression(self, chosen: Sequence[Term], targets: Indices) -> BlockFit:
        rows = self.terms.rows
        inflation = np.array([self.inflation(term, targets) for term in chosen])
        sums = rows * self.terms.moments(chosen, targets)
        return SumFit(sums[None], np.array([rows]), len(chosen), inflation)

    def inflation(self, term: Term, targets: Indices | int) -> Vector:
        """The variance of a term's product with each target, over that of independent rows."""
        source, taps = term[0], self.terms.responses.taps[term[1]]
        own, theirs = self.autocovariance[source], self.autocovariance[targets]
        variances = np.maximum(theirs[..., 0], 1e-12)
        # White's: rare events that coincide.
        together = taps**2 @ self.squares[1:, targets, source]
        white = 1 + together / (variances * max(own[0], 1e-12))
        # Bartlett's: memory and cycles in both series.
        faded = np.convolve(np.append(own[:0:-1], own), np.correlate(taps, taps, "full"))
        faded = faded[len(faded) // 2 :][: len(own)]
        memory = 2 * theirs[..., 1:] @ faded[1:] / (variances * max(faded[0], 1e-12))
        return np.maximum(white, 1) + np.maximum(memory, 0)


def _of_means(products: Matrix, size: int) -> Matrix:
    """Two means that are k apart hold pairs of rows at the lags around k × `size`."""
    two_sided = np.concatenate([products[size - 1 : 0 : -1].mT, products])
    around = sliding_window_view(two_sided, 2 * size - 1, axis=0)[::size]
    return around @ (1 - np.abs(np.arange(1 - size, size)) / size)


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
