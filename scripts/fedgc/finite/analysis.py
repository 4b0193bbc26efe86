"""The Gibbs measure over a finite set of models, and the problems that it solves.

A client's generalisation error by its definition, and by its closed forms, in nats.

P is the client's measure over models given all data, P̄ its mean over the data, Q the reference
measure, and G the Gibbs measure of the client's own data set. A quantity that is infinite is
``math.inf`` or its negative. One that would be ∞ - ∞ is None.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp

from fedgc.core.arrays import Matrix, Vector
from fedgc.core.messages import FedGCError
from fedgc.finite.composition import Algorithm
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


_FORBIDDEN = (
    "P ≪ Q fails: the reference forbids models {} that the client chooses. The divergences from "
    "the Gibbs measure are infinite, and neither closed form is defined."
)
_RULED_OUT = (
    "P̄ ≪ P fails: some data rule out models {} that other data allow. The lautum information is "
    "infinite, and the first form is not defined."
)
_UNUSED = (
    "Q ≪ P̄ fails: the reference allows models {} that the client never chooses. That leaves the "
    "closed forms as they are."
)


@dataclass(frozen=True)
class Analysis:
    """What `analyse` returns. Logs are natural.

    An infinite term is ``math.inf`` or its negative, and one that would be ∞ - ∞ is None.

    Attributes
    ----------
    error : float
        The generalisation error by its definition: `test_risk` less `train_risk`.
    train_risk : float
        The expected risk on the client's training data.
    test_risk : float
        The expected risk on a fresh data set.
    first_form : float or None
        ``λ (mutual + lautum + mismatch)``.
    second_form : float or None
        ``λ (fresh_divergence - own_divergence)``.
    mutual : float
        I, the mutual information between the model and all clients' data.
    lautum : float
        L, the lautum information between them.
    mismatch : float or None
        J, the mean of ``log(P / G)`` with model and data independent, less its true mean.
    own_divergence : float
        The mean ``D(P ‖ G)``, for G of the training data.
    fresh_divergence : float
        The same for G of fresh data.
    marginal_divergence : float
        The mean ``D(P̄ ‖ G)``. The Pythagorean identity is
        ``error / λ + own_divergence = marginal_divergence + mutual``.
    violations : tuple of str
        A sentence for each absolute continuity that the theorems assume and that fails.
    """

    error: float
    train_risk: float
    test_risk: float
    first_form: float | None
    second_form: float | None
    mutual: float
    lautum: float
    mismatch: float | None
    own_divergence: float
    fresh_divergence: float
    marginal_divergence: float
    violations: tuple[str, ...]


@dataclass(frozen=True)
class HypothesisTests:
    """Two likelihood-ratio tests, which accept that the model came from P at a log ratio ≥ γ.

    Each pair is the probability of accepting when that is true, and under the alternative.

    Attributes
    ----------
    independence : (float, float)
        Against a model drawn from P̄, whatever the data.
    mismatch : (float, float)
        Against a model drawn from G. Its acceptance region is A_γ.
    region_if_independent : float
        The probability of A_γ for a model drawn from P̄.
    least_log_ratio : float
        The least ``log(P / G)``, over the models that P̄ allows.
    greatest_log_ratio : float
        The greatest.
    mismatch_bounds : (float, float) or None
        A lower and an upper bound on J, or None unless P ≪ Q.
    """

    independence: tuple[float, float]
    mismatch: tuple[float, float]
    region_if_independent: float
    least_log_ratio: float
    greatest_log_ratio: float
    mismatch_bounds: tuple[float, float] | None


@dataclass(frozen=True)
class _Measures:
    """Logs by row and model, for the models that occur at all."""

    data: Matrix
    P: Matrix
    marginal: Matrix
    gibbs: Matrix
    risks: Matrix
    violations: tuple[str, ...]

    def mean(self, measure: Matrix, values: Matrix) -> float:
        """Over the data and the measure. An infinite value counts however unlikely it is."""
        logs, values = np.broadcast_arrays(self.data + measure, values)
        logs, values = logs[logs > -np.inf], values[logs > -np.inf]
        infinite = values[np.isinf(values)]
        return float(infinite[0] if len(infinite) else np.sum(np.exp(logs) * values))

    def chance(self, measure: Matrix, region: NDArray[np.bool_]) -> float:
        return min(float(np.exp(self.data + measure)[region].sum()), 1.0)

    def averaged(self, values: Matrix) -> Matrix:
        """Over the data, for each model. A model that Q forbids stays at -∞."""
        finite = np.isfinite(values[0])
        return np.where(finite, np.exp(self.data[:, 0]) @ np.where(finite, values, 0), -np.inf)


def analyse(
    algorithm: Algorithm, temperature: float = 1.0, reference: ArrayLike | None = None
) -> Analysis:
    """Work out a client's generalisation error, by its definition and by both closed forms.

    Parameters
    ----------
    algorithm : Algorithm
        One client's, from `compose`.
    temperature : float
        λ, of either sign.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.

    Returns
    -------
    analysis : Analysis
        The error and its terms.
    """
    m = _measures(algorithm, temperature, reference)
    train_risk, test_risk = m.mean(m.P, m.risks), m.mean(m.marginal, m.risks)
    to_gibbs = _log_ratio(m.P, m.gibbs)
    own = m.mean(m.P, to_gibbs)
    fresh = m.mean(m.P, _log_ratio(m.P, m.averaged(m.gibbs)))
    mutual, lautum = m.mean(m.P, m.P - m.marginal), m.mean(m.marginal, m.marginal - m.P)
    mismatch = m.mean(m.marginal, to_gibbs) - own if own < math.inf else None
    terms = None if mismatch is None or lautum == math.inf else mutual + lautum + mismatch
    return Analysis(
        error=test_risk - train_risk,
        train_risk=train_risk,
        test_risk=test_risk,
        first_form=None if terms is None else temperature * terms,
        second_form=temperature * (fresh - own) if own < math.inf else None,
        mutual=mutual,
        lautum=lautum,
        mismatch=mismatch,
        own_divergence=own,
        fresh_divergence=fresh,
        marginal_divergence=m.mean(m.marginal, m.marginal - m.gibbs),
        violations=m.violations,
    )


def hypothesis_tests(
    algorithm: Algorithm,
    threshold: float,
    temperature: float = 1.0,
    reference: ArrayLike | None = None,
) -> HypothesisTests:
    """Work out the independence test and the mismatch test, and the bounds on J.

    Parameters
    ----------
    algorithm : Algorithm
        One client's, from `compose`.
    threshold : float
        γ, the log likelihood ratio at which the tests accept. It is finite and above zero.
    temperature : float
        λ, of either sign.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.

    Returns
    -------
    tests : HypothesisTests
        Each test's probabilities of accepting, and the bounds.
    """
    if not 0 < threshold < math.inf:
        raise FedGCError(f"threshold is {threshold:g}. Choose a finite γ above zero.")
    m = _measures(algorithm, temperature, reference)
    to_gibbs = _log_ratio(m.P, m.gibbs)
    dependent, region = m.P - m.marginal >= threshold, to_gibbs >= threshold
    least, greatest = float(to_gibbs.min()), float(to_gibbs.max())
    above = np.where(region, greatest - threshold, 0.0)
    below = np.where(region, 0.0, threshold - least)
    lower = -m.mean(m.marginal, below) - m.mean(m.P, above)
    upper = m.mean(m.marginal, above) + m.mean(m.P, below)
    return HypothesisTests(
        independence=(m.chance(m.P, dependent), m.chance(m.marginal, dependent)),
        mismatch=(m.chance(m.P, region), m.chance(m.gibbs, region)),
        region_if_independent=m.chance(m.marginal, region),
        least_log_ratio=least,
        greatest_log_ratio=greatest,
        mismatch_bounds=(lower, upper) if greatest < math.inf else None,
    )


def _measures(algorithm: Algorithm, temperature: float, reference: ArrayLike | None) -> _Measures:
    data, log_Q = algorithm.log_data[:, None], log_reference(reference, algorithm.risks.shape[1])
    marginal = logsumexp(data + algorithm.log_models, axis=0)
    used, allowed = marginal > -np.inf, log_Q > -np.inf
    failures = {
        _FORBIDDEN: used & ~allowed,
        _RULED_OUT: used & np.isinf(algorithm.log_models).any(axis=0),
        _UNUSED: allowed & ~used,
    }
    return _Measures(
        data=data,
        P=algorithm.log_models[:, used],
        marginal=marginal[used],
        gibbs=log_gibbs(algorithm.risks, temperature, log_Q)[:, used],
        risks=algorithm.risks[:, used],
        violations=tuple(
            text.format(np.array2string(np.flatnonzero(models), threshold=8))
            for text, models in failures.items()
            if models.any()
        ),
    )


def _log_ratio(numerator: Matrix, denominator: Matrix) -> Matrix:
    """-∞ wherever the numerator's measure is zero, whatever the denominator's."""
    return numerator - np.where(numerator > -np.inf, denominator, 0.0)
