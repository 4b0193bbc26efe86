"""A site's work: from its own sensors to its message."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedgc.core.arrays import Matrix, column_signs
from fedgc.core.lagged_moments import rows_since_break
from fedgc.core.privacy.accounting import PrivacyBudget
from fedgc.core.privacy.mechanism import Noise, release_rows, system_noise
from fedgc.links.cycles.removal import remove_shared_patterns
from fedgc.links.message import Message, SegmentClock
from fedgc.links.settings import EdgeSettings
from fedgc.links.site.state_choice import (
    Sensors,
    SiteModel,
    coloured_noise_model,
    principal_components,
    white_noise_model,
    with_moments,
)

_ROUNDING = 1e-11


def fit_site(
    process: str,
    values: Matrix,
    columns: Sequence[str],
    clock: SegmentClock,
    settings: EdgeSettings,
) -> Message:
    """Reduce finite `values`, (rows, sensors), to a few states of unit covariance."""
    scaled, varying = _standardised(values)
    correlation = scaled.T @ scaled / max(len(scaled), 1)
    kept = _independent(correlation)
    if not kept:
        nothing = np.zeros((1, 0, 0))
        return Message(process, [], scaled, clock, nothing, nothing[None][:0], correlation)
    independent = scaled if len(kept) == scaled.shape[1] else scaled[:, kept]
    sensors = with_moments(
        independent, rows_since_break(clock.segment), correlation[np.ix_(kept, kept)]
    )
    order = settings.order_of(process)
    orders = range(order or 1, (order or settings.max_states) + 1)
    model = _choose_model(sensors, clock, orders)
    # Unlike eigenvectors, a triangular whitening is unique and keeps the states in their order.
    basis = np.linalg.inv(
        np.linalg.cholesky(model.weights.T @ sensors.covariance @ model.weights)
    ).T
    loadings = correlation[:, kept] @ model.weights @ basis
    basis = basis * (signs := column_signs(loadings))
    return Message(
        process=process,
        sensors=[columns[i] for i in varying],
        states=independent @ (model.weights @ basis),
        clock=clock,
        noise=basis.T @ model.noise @ basis,
        noise_errors=basis.T @ model.noise_errors @ basis,
        loadings=loadings * signs,
    )


def with_privacy(message: Message, budget: PrivacyBudget, noise: Noise = system_noise) -> Message:
    """Clip the states and add noise, which the server then corrects for like the sensors' own."""
    if message.order:
        release = release_rows(message.states, budget, noise)
        total = message.noise.copy()
        total[0] += release.noise_variance * np.eye(message.order)
        message = replace(
            message, states=release.rows, noise=total, added_variance=release.noise_variance
        )
    return replace(message, epsilon=budget.epsilon, delta=budget.delta)


def _standardised(values: Matrix) -> tuple[Matrix, list[int]]:
    """The columns that vary, with mean 0 and variance 1, and their positions."""
    if len(values) < 2:
        return values[:, :0], []
    centred = values - values.mean(axis=0)
    with np.errstate(over="ignore", under="ignore"):
        squares = np.einsum("ti,ti->i", centred, centred)
    # Squares leave the range of a float long before the readings do.
    for i in np.flatnonzero((squares < 1e-200) | (squares > 1e200)):
        if peak := np.abs(centred[:, i]).max():
            centred[:, i] /= peak
            squares[i] = centred[:, i] @ centred[:, i]
    few = values[:: max(len(values) // 100, 1)]
    varying = [
        i
        for i in range(values.shape[1])
        if any(np.ptp(x[:, i]) > 1e-14 * abs(values[0, i]) for x in (few, values))
    ]
    scaled = centred if len(varying) == values.shape[1] else centred[:, varying]
    scaled /= np.sqrt(squares[varying] / len(values))
    return scaled, varying


def _independent(covariance: Matrix) -> list[int]:
    """The columns left once each that is a mix of others is gone, whatever their order."""
    variances, directions = np.linalg.eigh(covariance)
    null = directions[:, variances < _ROUNDING]
    kept = list(range(len(covariance)))
    while null.shape[1] and (weight := np.sum(null**2, axis=1)).max() > 1e-6:
        # A total weighs more in its relation than any of its parts.
        worst = int(weight.argmax())
        kept.remove(worst)
        null = null - np.outer(null @ null[worst], null[worst]) / weight[worst]
    return kept


def _choose_model(sensors: Sensors, clock: SegmentClock, orders: range) -> SiteModel:
    if model := white_noise_model(sensors, orders):
        return model
    # Cycles and drift would use up states. They are left out of the fit only: the server must
    # remove the same ones from every process, or indirect links get through.
    plain, patterns = remove_shared_patterns([sensors.values], clock.step, sensors.depth)
    covariance = plain[0].T @ plain[0] / max(len(plain[0]) - patterns.terms, 1)
    if np.linalg.eigvalsh(covariance)[0] > _ROUNDING:
        steady = with_moments(plain[0], sensors.depth, covariance)
        if model := white_noise_model(steady, orders) or coloured_noise_model(steady, orders):
            return model
    return principal_components(sensors, orders[-1])
