"""Each method's p-value for every ordered pair, and its estimate of A."""

import warnings
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from fedgc.core.arrays import Indices, Matrix, block_slices
from fedgc.core.time_axis import SegmentClock
from fedgc.links.findings import Findings, Link
from fedgc.plant import find_links
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings

PValues = dict[tuple[int, int], float]

DIRECT, FEDGC, VAR, PCMCI = "direct estimator", "FedGC", "pooled VAR", "PCMCI"
# BIC fits the whole model once for each order, so this bounds the time.
_MOST_VAR_LAGS = 10


def numbered_record(sensors: Sequence[Matrix], clock: SegmentClock | None = None) -> Record:
    """Processes and sensors are named by their numbers."""
    clock = clock or SegmentClock.unbroken(len(sensors[0]))
    names = {str(m): list(map(str, range(part.shape[1]))) for m, part in enumerate(sensors)}
    return Record(np.hstack(sensors), names, clock.segment, clock.step, None)


def direct(sensors: Sequence[Matrix], clock: SegmentClock | None = None) -> Findings:
    """The estimator with its default settings."""
    return find_links(numbered_record(sensors, clock), EdgeSettings())


def by_number(findings: Findings) -> dict[tuple[int, int], Link]:
    return {(int(link.source), int(link.target)): link for link in findings.links}


def pooled_var(sensors: Sequence[Matrix], lags: int | None) -> PValues:
    """statsmodels' VAR of all sensors, with a Wald test of each block. BIC picks unset `lags`.

    Its own ``test_causality`` builds the covariance of every coefficient, which takes gigabytes at
    100 sensors. That covariance is a Kronecker product, so the same statistic needs only blocks.
    """
    from scipy.special import chdtrc
    from statsmodels.tsa.api import VAR as Autoregression

    model = Autoregression(values := np.hstack(sensors))
    if lags is None:
        most = int(np.clip(len(values) // (10 * values.shape[1]), 1, _MOST_VAR_LAGS))
        lags = min(range(1, most + 1), key=lambda order: _bic(model.fit(order)))
    fit = model.fit(lags)
    inverse = np.linalg.pinv(fit.endog_lagged.T @ fit.endog_lagged, hermitian=True)
    columns = _columns(sensors)
    p_values = {}
    for source, target in permutations(range(len(sensors)), 2):
        rows = (1 + columns[source] + fit.neqs * np.arange(lags)[:, None]).ravel()
        block = fit.params[np.ix_(rows, columns[target])]
        left = np.linalg.lstsq(inverse[np.ix_(rows, rows)], block)[0]
        right = np.linalg.lstsq(fit.sigma_u[np.ix_(columns[target], columns[target])], block.T)[0]
        p_values[source, target] = float(chdtrc(block.size, np.sum(left * right.T)))
    return p_values


def _bic(fit: Any) -> float:
    """statsmodels' own fails where a sensor is an exact function of the past."""
    variances = np.maximum(np.linalg.eigvalsh(fit.sigma_u_mle), 1e-12)
    return float(np.log(variances).sum() + fit.params.size * np.log(fit.nobs) / fit.nobs)


def pcmci(sensors: Sequence[Matrix], lags: int | None) -> PValues:
    """tigramite's PCMCI on all sensors. A pair's p-value is its smallest, by Bonferroni."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of each optional library that it does not find.
        from tigramite.data_processing import DataFrame
        from tigramite.independence_tests.parcorr import ParCorr
        from tigramite.pcmci import PCMCI as Search

    search = Search(DataFrame(np.hstack(sensors)), ParCorr(), verbosity=0)
    found = search.run_pcmci(tau_min=1, tau_max=lags, pc_alpha=0.05)["p_matrix"][:, :, 1:]
    columns = _columns(sensors)
    blocks = {
        (source, target): found[np.ix_(columns[source], columns[target])]
        for source, target in permutations(range(len(sensors)), 2)
    }
    return {pair: min(float(block.min()) * block.size, 1.0) for pair, block in blocks.items()}


PEERS: dict[str, Callable[[Sequence[Matrix], int | None], PValues]] = {
    VAR: pooled_var,
    PCMCI: pcmci,
}


def varying(values: Matrix) -> Matrix:
    """The peers refuse a column that stands still in what they regress on."""
    return values[:, (np.ptp(values[1:], axis=0) > 0) & (np.ptp(values[:-1], axis=0) > 0)]


def _columns(sensors: Sequence[Matrix]) -> list[Indices]:
    return [np.arange(s.start, s.stop) for s in block_slices(part.shape[1] for part in sensors)]
