"""The Gibbs measure over a finite set of models, and the problems that it solves."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import FedGCError
from fedgc.finite.system import numbers

# The exponential overflows a little above 700.
_LARGEST_LOG_SHARPNESS = 600.0


@dataclass(frozen=True, eq=False)
class Gibbs:
    """The measure P with ``dP/dQ ∝ exp(-risk / λ)``.

    For λ > 0 it has the least ``risk + λ divergence``, and the least risk of all measures with
    no more divergence. For λ < 0 it has the greatest of both.

    Attributes
    ----------
    temperature : float
        λ.
    probabilities : (models,) array
        P.
    risk : float
        The expected risk under P.
    divergence : float
        ``D(P ‖ Q)`` in nats.
    log_partition : float
        ``log Σ Q exp(-risk / λ)``. The optimum of the first problem is -λ times this.
    """

    temperature: float
    probabilities: Vector
    risk: float
    divergence: float
    log_partition: float


def gibbs(risks: ArrayLike, temperature: float, reference: ArrayLike | None = None) -> Gibbs:
    """Find the Gibbs measure at a temperature.

    Parameters
    ----------
    risks : (models,) array
        One data set's risk of each model.
    temperature : float
        λ, of either sign.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.

    Returns
    -------
    measure : Gibbs
        With its risk, and its divergence from Q.
    """
    risks = _checked_risks(risks)
    log_Q = log_reference(reference, len(risks))
    logs = log_gibbs(risks, temperature, log_Q)
    chances, allowed = np.exp(logs), log_Q > -np.inf
    return Gibbs(
        temperature=float(temperature),
        probabilities=chances,
        risk=float(chances @ risks),
        divergence=float(chances[allowed] @ (logs[allowed] - log_Q[allowed])),
        log_partition=float(logsumexp(log_Q - risks / temperature)),
    )


def gibbs_within(
    risks: ArrayLike, divergence: float, reference: ArrayLike | None = None, *, worst: bool = False
) -> Gibbs:
    """Find the measure of least risk among those within a divergence of Q.

    Parameters
    ----------
    risks : (models,) array
        One data set's risk of each model.
    divergence : float
        The most that ``D(P ‖ Q)`` may be, in nats.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.
    worst : bool
        Find the measure of greatest risk instead.

    Returns
    -------
    measure : Gibbs
        With the temperature that gives this divergence.
    """
    risks = _checked_risks(risks)
    spread = float(np.ptp(risks)) or 1.0

    def at(log_sharpness: float) -> Gibbs:
        return gibbs(risks, (-spread if worst else spread) * math.exp(-log_sharpness), reference)

    ends = (-_LARGEST_LOG_SHARPNESS, _LARGEST_LOG_SHARPNESS)
    least, most = (at(end).divergence for end in ends)
    if not least < divergence < most:
        raise FedGCError(
            f"No Gibbs measure has a divergence of {divergence:g}. Choose one above {least:.6g}, "
            f"that of Q itself, and below {most:.6g}, where only the extreme models are left."
        )
    return at(brentq(lambda x: at(x).divergence - divergence, *ends, xtol=1e-14))


def log_gibbs(risks: Matrix, temperature: float, log_Q: Vector) -> Matrix:
    """The log probabilities of the models, which run along the last axis."""
    with np.errstate(all="ignore"):
        energies = risks / temperature
    if not (math.isfinite(temperature) and np.isfinite(energies).all()):
        raise FedGCError(
            f"temperature is {temperature:g}. Choose a finite λ, above or below zero, by which "
            "the risks can be divided."
        )
    # Removing the least energy first keeps Q from being rounded away among tied models.
    lowest = energies[..., log_Q > -np.inf].min(axis=-1, keepdims=True)
    return log_softmax(log_Q - (energies - lowest), axis=-1)


def log_reference(reference: ArrayLike | None, models: int) -> Vector:
    """The log of Q, which need not sum to 1."""
    weights = np.full(models, 1 / models) if reference is None else numbers(reference, "reference")
    if weights.shape != (models,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise FedGCError(
            f"reference must hold a finite weight for each of the {models} models, with none "
            "negative and one or more positive."
        )
    with np.errstate(divide="ignore"):
        return np.log(weights)


def _checked_risks(risks: ArrayLike) -> Vector:
    vector = numbers(risks, "risks")
    if vector.ndim != 1 or not len(vector) or not np.isfinite(vector).all():
        raise FedGCError("risks must be a vector with one finite number for each model.")
    return vector
