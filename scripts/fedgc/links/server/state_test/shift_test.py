"""The shift test of one link: does the source fit better as recorded than moved along in time?

It needs no model of the noise, so it holds on real plants. It lets indirect links through, so a
link must pass the score test too.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincc

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.lagged_moments import REPEATED, regress, residual_weights, whitening
from fedgc.links.server.state_test.lagged_states import LaggedStates, Term

Spectrum = NDArray[np.complex128]

_SHIFTS = 240
_CLIP = 3.0
_KEPT_BYTES = 150_000_000


class Spectra:
    """Products of series with evenly spaced circular shifts of others.

    Time is folded into (shifts, stride) and only the first axis is transformed, so all shifts
    together cost little more than one product.
    """

    def __init__(self, lagged: LaggedStates) -> None:
        self.lagged = lagged
        rows, widest = len(lagged.used), max(lagged.orders)
        self.stride = -(-rows // _SHIFTS)
        # A long record can spare the few zeros that pad it to a length at which the FFT is quick.
        self.shifts = _SHIFTS if self.stride > 20 else -(-rows // self.stride)
        self.of = lru_cache(_KEPT_BYTES // (8 * rows * widest) + 2)(self._transform_term)
        self.between = lru_cache(_KEPT_BYTES // (32 * self.shifts * widest**2))(self._between)

    def transform(self, series: Matrix) -> Spectrum:
        padded = np.zeros((len(series), self.shifts * self.stride))
        padded[:, : series.shape[1]] = series
        folded = padded.reshape(len(series), self.shifts, self.stride)
        return np.fft.rfft(folded, axis=1).swapaxes(0, 1)

    def products(self, fixed: Spectrum, shifted: Spectrum) -> Matrix:
        """The mean products, (shifts, fixed, shifted), from two transforms."""
        return np.fft.irfft(fixed @ shifted.conj().mT, self.shifts, axis=0) / self.lagged.rows

    def _transform_term(self, term: Term) -> Spectrum:
        return self.transform(next(self.lagged.pieces([term], [slice(None)])))

    def _between(self, fixed: Term, shifted: Term) -> Matrix:
        return self.products(self.of(fixed), self.of(shifted))


def shift_test(spectra: Spectra, target: int, given: Sequence[Term], tried: Term) -> float:
    """The p-value of a term's fit among its circular shifts, each regressed on `given` anew."""
    lagged, shifts = spectra.lagged, spectra.shifts
    terms, regressors = [*given, (target, 0)], lagged.width(given)
    observed = lagged.observed(terms)
    weights = residual_weights(observed, regressors)
    weights = weights @ whitening(weights.T @ observed @ weights, REPEATED)
    if not weights.size:
        return 1.0
    residuals, leak = [], np.zeros((weights.shape[1], regressors))
    for piece in lagged.pieces(terms, lagged.chunks):
        # Clipping keeps two switches that happen to coincide from passing for a link.
        residual = weights.T @ piece
        residual *= _CLIP / np.maximum(np.sqrt(np.mean(residual**2, axis=0)), _CLIP)
        leak += residual @ piece[:regressors].T / lagged.rows
        residuals.append(residual)
    with_residual = spectra.products(spectra.transform(np.hstack(residuals)), spectra.of(tried))
    with_given = np.hstack([spectra.between(term, tried) for term in given])

    side_by_side = with_given.swapaxes(0, 1).reshape(regressors, -1)
    slopes = regress(observed[:regressors, :regressors], side_by_side)
    slopes = slopes.reshape(regressors, shifts, -1).swapaxes(0, 1)
    left = lagged.observed([tried]) - with_given.mT @ slopes
    scores = (with_residual - leak @ slopes).mT
    solved = np.linalg.solve(left + REPEATED * np.eye(left.shape[1]), scores)
    statistics = np.sum(scores * solved, axis=(1, 2))
    # Near shifts still see a true link.
    margin = min(-(-2 * lagged.lags // spectra.stride), shifts // 8)
    # Unshifted, both series lack the same patterns, so they meet in fewer dimensions.
    statistic = statistics[0] * (1 - lagged.removed / lagged.rows)
    return _gamma_tail(statistic, statistics[margin + 1 : shifts - margin])


def _gamma_tail(statistic: float, null: Vector) -> float:
    """A rank among the shifts has a floor that defeats FDR control, so a gamma extends its tail."""
    mean, variance = null.mean(), null.var()
    if not (mean > 0 and variance > 0):
        return 1.0
    return float(gammaincc(mean**2 / variance, max(statistic, 0) * mean / variance))
