"""Two tests of one link, which fail in different ways, and false-discovery-rate control.

The score test allows for the sensors' noise, without which a → b → c shows as a → c. The shift test
needs no model of the noise, and holds on real plants, where the score test alone does not.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, gammaincc

from fedgc.arrays import Matrix, Vector
from fedgc.edges.history import History, Term, corrected_moments, residual_weights
from fedgc.edges.series import NEGLIGIBLE, regress, whitening

_SHIFTS = 240
_CLIP = 3.0
_SPECTRA_BYTES = 200_000_000
_SMALLEST_LONG_RUN_VARIANCE = 0.3
# A source that the other terms repeat this closely cannot be told from them.
_REPEATED = 100 * NEGLIGIBLE


def score_test(history: History, target: int, given: Sequence[Term], tried: Term) -> float | None:
    """The p-value of one more term, or None if the `given` terms already hold all of it."""
    terms = [*given, tried, (target, 0)]
    regressors, width = history.width(given), history.width([tried])
    observed, corrected = history.observed(terms), corrected_moments(history, terms, regressors)
    weights = residual_weights(corrected, regressors)
    source, residual = (
        part @ whitening(part.T @ observed @ part, _REPEATED)
        for part in (weights[:, :width], weights[:, width:])
    )
    if not source.size:
        return None
    if not residual.size:
        return 1.0
    score = (source.T @ corrected @ residual).ravel()
    series = history.combine(terms, np.hstack([source, residual]))
    memory = max(len(history.processes[process].noise) for process, _ in terms) - 1
    reach = min(max(lag for _, lag in given) + memory, history.rows // 20)
    spread = _long_run_covariance(series, source.shape[1], reach, history.rows)
    errors = history.noise_errors(terms, source, residual).reshape(-1, len(score))
    spread = spread / (history.rows - history.removed - regressors) + errors.T @ errors
    return float(chdtrc(len(score), score @ np.linalg.solve(spread, score)))


def _long_run_covariance(series: Matrix, sources: int, reach: int, rows: int) -> Matrix:
    """Of the products of a white source x and a white residual u, which are `series` stacked.

    It is built from their autocovariances, as for Gaussian series, and scaled up by as much as x
    and u are large together. A free sandwich has too many entries for a short record.
    """
    x, u = slice(sources), slice(sources, None)
    size = sources * (len(series) - sources)
    lagged = np.zeros((reach, len(series), len(series)))
    for lag in range(1, reach + 1):
        lagged[lag - 1] = series[:, lag:] @ series[:, :-lag].T / rows
    later = np.einsum("kab,kij->aibj", lagged[:, x, x], lagged[:, u, u]).reshape(size, size)
    crossed = np.einsum("kaj,kib->aibj", lagged[:, x, u], lagged[:, u, x]).reshape(size, size)
    sizes, directions = np.linalg.eigh(np.eye(size) + later + later.T + crossed + crossed.T)
    energies = [np.einsum("it,it->t", series[part], series[part]) for part in (x, u)]
    together = energies[0] @ energies[1] / (rows * size)
    sizes = np.maximum(sizes, _SMALLEST_LONG_RUN_VARIANCE) + max(together - 1, 0)
    return (directions * sizes) @ directions.T


class Spectra:
    """Products of series with evenly spaced circular shifts of others.

    Time is folded into (shifts, stride) and only the first axis is transformed, so all shifts
    together cost little more than one product.
    """

    def __init__(self, history: History) -> None:
        self.history = history
        self.stride = -(-len(history.used) // _SHIFTS)
        self.shifts = -(-len(history.used) // self.stride)
        kept = max(
            _SPECTRA_BYTES // (8 * len(history.used) * max(p.order for p in history.processes)), 2
        )
        self.of = lru_cache(kept)(lambda term: self.transform(history.stacked([term])))

    def transform(self, series: Matrix) -> Matrix:
        padded = np.zeros((len(series), self.shifts * self.stride))
        padded[:, : series.shape[1]] = series
        folded = padded.reshape(len(series), self.shifts, self.stride).swapaxes(0, 1)
        return np.ascontiguousarray(np.fft.rfft(folded, axis=0))

    def products(self, fixed: Matrix, shifted: Matrix) -> Matrix:
        """(shifts, fixed, shifted), from two transforms."""
        return np.fft.irfft(fixed @ shifted.conj().swapaxes(1, 2), self.shifts, axis=0)

    def between(self, fixed: Term, shifted: Term) -> Matrix:
        return self.products(self.of(fixed), self.of(shifted))


def shift_test(spectra: Spectra, target: int, given: Sequence[Term], tried: Term) -> float:
    """The p-value of a term's fit among circular shifts of it, each regressed on `given` anew."""
    history = spectra.history
    terms = [*given, (target, 0)]
    regressors = history.width(given)
    observed = history.observed(terms)
    weights = residual_weights(observed, regressors)
    weights = weights @ whitening(weights.T @ observed @ weights, _REPEATED)
    if not weights.size:
        return 1.0
    residual = history.combine(terms, weights)
    # Clipping keeps two switches that happen to coincide from passing for a link.
    lengths = np.sqrt(np.einsum("it,it->t", residual, residual) / len(residual))
    residual *= _CLIP / np.maximum(lengths, _CLIP)
    residual_spectrum = spectra.transform(residual)
    source = spectra.of(tried)
    with_given = np.hstack([spectra.between(term, tried) for term in given]) / history.rows
    with_residual = spectra.products(residual_spectrum, source) / history.rows
    leak = np.hstack([residual @ history.stacked([term]).T for term in given]) / history.rows

    gram, shifts = observed[:regressors, :regressors], spectra.shifts
    slopes = (
        regress(gram, np.hstack(list(with_given))).reshape(regressors, shifts, -1).swapaxes(0, 1)
    )
    left = history.observed([tried]) - np.swapaxes(with_given, 1, 2) @ slopes
    scores = np.swapaxes(with_residual - leak @ slopes, 1, 2)
    left += _REPEATED * np.eye(left.shape[1])
    statistics = np.sum(scores * np.linalg.solve(left, scores), axis=(1, 2))
    # Near shifts still see a true link. Far ones lose the patterns that were projected out, and
    # with them a share of their variance.
    margin = min(-(-2 * history.lags // spectra.stride), shifts // 8)
    null = statistics[margin + 1 : shifts - margin]
    statistic = statistics[0] * (1 - history.removed / history.rows)
    return _gamma_tail(statistic, null)


def _gamma_tail(statistic: float, null: Vector) -> float:
    """A rank among the shifts has a floor that defeats FDR control, so a gamma extends its tail."""
    mean, variance = null.mean(), null.var()
    if not (mean > 0 and variance > 0):
        return 1.0
    return float(gammaincc(mean**2 / variance, max(statistic, 0) * mean / variance))


def q_values(p_values: Vector) -> Vector:
    """Benjamini and Hochberg's adjusted p-values."""
    order = np.argsort(p_values)[::-1]
    adjusted = np.empty(len(order))
    ranks = np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / ranks)
    return adjusted
