"""A message of states, for a process whose sensors measure the same few things, or in private."""

from dataclasses import replace

import numpy as np

from fedgc.core.arrays import Matrix, column_signs
from fedgc.core.privacy import Noise, PrivacyBudget, release_rows, system_noise
from fedgc.core.regression import rows_since_break
from fedgc.core.time_axis import SegmentClock
from fedgc.links.message import StateMessage
from fedgc.links.site.state_choice import (
    coloured_noise_model,
    principal_components,
    white_noise_model,
    with_moments,
)

# Only exact mixes go. Sensors that are merely alike are what tells the noise from the states.
_ROUNDING = 1e-11


def state_message(
    process: str,
    names: list[str],
    scaled: Matrix,
    clock: SegmentClock,
    orders: range,
    most: int,
    needed: bool,
) -> StateMessage | None:
    """States of unit covariance.

    If no factor model fits, they are principal components where `needed`, and else there are none.
    """
    correlation = scaled.T @ scaled / max(len(scaled), 1)
    if not (kept := _independent(correlation)):
        nothing = np.zeros((1, 0, 0))
        return StateMessage(
            process=process,
            sensors=[],
            states=scaled,
            clock=clock,
            noise=nothing,
            noise_errors=nothing[None][:0],
            loadings=correlation,
        )
    independent = scaled if len(kept) == scaled.shape[1] else scaled[:, kept]
    depth = rows_since_break(clock.segment)
    sensors = with_moments(independent, depth, correlation[np.ix_(kept, kept)])
    model = white_noise_model(sensors, orders) or coloured_noise_model(sensors, orders, most)
    if not needed and not (model and model.is_redundant):
        return None
    model = model or principal_components(sensors, orders[-1])
    # Unlike eigenvectors, a triangular whitening is unique and keeps the states in their order.
    basis = np.linalg.inv(
        np.linalg.cholesky(model.weights.T @ sensors.covariance @ model.weights)
    ).T
    loadings = correlation[:, kept] @ model.weights @ basis
    basis = basis * (signs := column_signs(loadings))
    return StateMessage(
        process=process,
        sensors=names,
        states=independent @ (model.weights @ basis),
        clock=clock,
        noise=basis.T @ model.noise @ basis,
        noise_errors=basis.T @ model.noise_errors @ basis,
        loadings=loadings * signs,
    )


def with_privacy(
    message: StateMessage, budget: PrivacyBudget, noise: Noise = system_noise, reach: int = 1
) -> StateMessage:
    """Clip the states and add noise. The estimates that the budget does not cover stay at home.

    `reach` is the most rows that one reading fills.
    """
    if message.order:
        release = release_rows(message.states, budget, noise, reach)
        added = release.noise_variance * np.eye(message.order)[None]
        message = replace(
            message,
            states=release.rows,
            noise=added,
            noise_errors=added[None][:0],
            loadings=np.zeros_like(message.loadings),
            added_variance=release.noise_variance,
        )
    return replace(message, epsilon=budget.epsilon, delta=budget.delta, charges_holds=True)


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
