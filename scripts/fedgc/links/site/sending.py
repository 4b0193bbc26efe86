"""A site's work: from its own sensors to its message."""

from dataclasses import dataclass, replace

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
from fedgc.reading.record import Record

_ROUNDING = 1e-11


@dataclass(frozen=True)
class SiteFit:
    """What stays with a site, and turns its new rows into the series that it sends.

    Attributes
    ----------
    scales : (sensors, 2) each one's mean and deviation, in the file's units
    weights : (sensors, states), for the standardised readings
    """

    sensors: list[str]
    scales: Matrix
    weights: Matrix


def fit_site(record: Record, settings: EdgeSettings) -> tuple[Message, SiteFit]:
    """Reduce the record of one process to a few states of unit covariance."""
    ((process, columns),) = record.processes.items()
    # One layout in memory, so that the workflow and a notebook round alike.
    values = np.asfortranarray(record.values)
    clock = SegmentClock.of_rows(record.segment, record.step, record.time)
    scaled, varying, scales = _standardised(values)
    if record.scales is not None:
        scales = scales * record.scales[varying, 1:] + record.scales[varying] * [1, 0]
    names = [columns[i] for i in varying]
    correlation = scaled.T @ scaled / max(len(scaled), 1)
    kept = _independent(correlation)
    if not kept:
        nothing = np.zeros((1, 0, 0))
        silent = Message(process, [], scaled, clock, nothing, nothing[None][:0], correlation)
        return silent, SiteFit([], scales, correlation)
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
    weights = np.eye(len(names))[:, kept] @ model.weights @ basis
    return Message(
        process=process,
        sensors=names,
        states=independent @ (model.weights @ basis),
        clock=clock,
        noise=basis.T @ model.noise @ basis,
        noise_errors=basis.T @ model.noise_errors @ basis,
        loadings=loadings * signs,
    ), SiteFit(names, scales, weights)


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


def _standardised(values: Matrix) -> tuple[Matrix, list[int], Matrix]:
    """The columns that vary, with mean 0 and variance 1; their positions, means and deviations.

    A record's columns are so already, except in a stretch of it and in the synthetic case.
    """
    centred = values - (mean := values.sum(axis=0) / max(len(values), 1))
    deviation = np.sqrt(np.einsum("ti,ti->i", centred, centred) / max(len(values), 1))
    varying = np.flatnonzero(deviation > _ROUNDING).tolist()
    scaled = centred if len(varying) == values.shape[1] else centred[:, varying]
    scaled /= deviation[varying]
    return scaled, varying, np.column_stack([mean, deviation])[varying]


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


def site_message(
    record: Record, settings: EdgeSettings, budget: PrivacyBudget | None
) -> tuple[Message, SiteFit]:
    message, fit = fit_site(record, settings)
    return with_privacy(message, budget) if budget else message, fit
