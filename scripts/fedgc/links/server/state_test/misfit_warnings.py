"""Signs that the model does not fit, each in words that an engineer can act on."""

import numpy as np
from scipy.special import chdtrc

from fedgc.core.arrays import Matrix, spectral_radius
from fedgc.core.regression import REPEATED, residual_weights, whitening
from fedgc.links.message import StateMessage
from fedgc.links.server.state_test.lagged_states import LaggedStates, corrected_moments
from fedgc.links.server.state_test.strength import TargetFit

# With more rows than this, states were dropped for another reason than the record's length.
_FEW_ROWS_PER_REGRESSOR = 20
# No model fits a long record exactly, so a warning needs a misfit that is both sure and sizeable.
_LEVEL = 1e-4
_NOTICEABLE_AUTOCORRELATION = 0.1
# A record should last this many times as long as its slowest disturbance.
_SETTLING_TIMES = 20
# Missed memory shows most in the first lags, and a sizeable one is plain in this many rows.
_ERROR_LAGS = 5
_MOST_ROWS = 20_000


def process_warnings(
    lagged: LaggedStates, process: int, message: StateMessage, fit: TargetFit
) -> list[str]:
    name, warnings = message.process, []
    if not lagged.processes[process].knows_its_noise:
        cause = f"The sensor noise of {name} is unknown"
        if message.knows_its_noise:
            cause = f"Other processes share what looked like sensor noise in {name}"
        warnings.append(f"{cause}, so its links may look weaker than they are.")
    order = lagged.orders[process]
    if order < message.order and lagged.rows < _FEW_ROWS_PER_REGRESSOR * len(lagged.values):
        warnings.append(f"There are too few rows for all of {name}'s states, so some are unused.")
    own = corrected_moments(lagged, [(process, 1), (process, 0)], order)
    slowest_pole = spectral_radius(residual_weights(own, order)[:order])
    if slowest_pole > max(1 - _SETTLING_TIMES / lagged.rows, 0.95):
        warnings.append(
            f"{name} wanders and barely settles within this record (a near unit root), so "
            "p-values and intervals are rough. A longer record would help."
        )
    return warnings + _target_warnings(lagged, name, fit)


def innovations(lagged: LaggedStates, fit: TargetFit) -> Matrix:
    """The errors of plain least squares. Corrected ones would share their regressors' noise."""
    weights = residual_weights(lagged.observed(fit.terms), lagged.width(fit.terms[:-1]))
    return _white_errors(lagged, fit, weights)


def _white_errors(lagged: LaggedStates, fit: TargetFit, weights: Matrix) -> Matrix:
    """(states, time) with orthonormal rows, over enough of the record to judge them."""
    errors = weights.T @ next(lagged.pieces(fit.terms, [slice(_MOST_ROWS)]))
    return whitening(errors @ errors.T, REPEATED * errors.shape[1]).T @ errors


def _target_warnings(lagged: LaggedStates, name: str, fit: TargetFit) -> list[str]:
    warnings = []
    # Sensor noise alone correlates the errors up to the longest lag, so later lags are judged.
    reach = max(lag + len(lagged.processes[m].noise) for m, lag in fit.terms)
    errors = _white_errors(lagged, fit, fit.residual)
    later = np.array([errors[:, k:] @ errors[:, :-k].T for k in range(reach, reach + _ERROR_LAGS)])
    if errors.size and _stands_out(later, errors.shape[1] / 2, _NOTICEABLE_AUTOCORRELATION):
        warnings.append(
            f"The errors in predicting {name} are not white: it has behaviour that the model "
            "misses, such as switching or a longer delay."
        )
    return warnings


def _stands_out(correlations: Matrix, rows: float, noticeable: float) -> bool:
    """Whether these matrices of correlations are both beyond chance and large enough to matter."""
    is_real = chdtrc(correlations.size, rows * np.sum(correlations**2)) < _LEVEL
    return bool(is_real and np.linalg.svdvals(correlations).max() > noticeable)
