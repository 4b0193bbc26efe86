"""A client's exact generalisation error, its closed forms, and Gibbs measures.

Let ``L_Z(θ)`` be the empirical risk of a model θ on the client's training data Z, and let Z′ be a
fresh copy of that data. Four measures over the client's models appear throughout:

- P is the distribution of the trained model, given the data of all clients.
- P̄ is the mean of P over the data.
- Q is a reference measure, which is uniform unless it is given.
- ``G_Z ∝ Q exp(-L_Z / λ)`` is the Gibbs measure at the temperature λ. G alone means G_Z.

The generalisation error has two closed forms (Bermudez et al., 2025):

    E[L_Z′(θ) - L_Z(θ)] = λ (I + L + J) = λ E[D(P ‖ G_Z′) - D(P ‖ G_Z)].

D is the relative entropy. I and L are the mutual and the lautum information (Palomar and Verdú,
2008) between model and data. The *mismatch* J is the mean of ``log(P / G)`` with model and data
independent, less its true mean. docs/generalization.md gives the references in full.

All logarithms are natural. An infinite quantity is ``math.inf`` or its negative, and one that would
be ∞ - ∞ is None.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp

from fedgc.core.arrays import Mask, Matrix, Vector
from fedgc.core.messages import FedGCError
from fedgc.finite.composition import Algorithm
from fedgc.finite.system import as_numbers

# `gibbs_within` searches over the log of (the range of the risks / |λ|), up to this size. The
# exponential overflows a little above 700.
_LARGEST_LOG_SHARPNESS = 600.0

# The theorems assume three absolute continuities. Each of these sentences says that one fails.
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
    """A client's generalisation error and the terms of its closed forms. Logarithms are natural.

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
        The mean ``D(P ‖ G)``, for G of fresh data.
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
        The test whose alternative is a model drawn from P̄, whatever the data.
    mismatch : (float, float)
        The test whose alternative is a model drawn from G. Its acceptance region is A_γ.
    region_if_independent : float
        The probability of A_γ for a model drawn from P̄.
    least_log_ratio : float
        The least ``log(P / G)``, over the models that P̄ allows.
    greatest_log_ratio : float
        The greatest ``log(P / G)``, over the same models.
    mismatch_bounds : (float, float) or None
        A lower and an upper bound on J, or None unless P ≪ Q.
    """

    independence: tuple[float, float]
    mismatch: tuple[float, float]
    region_if_independent: float
    least_log_ratio: float
    greatest_log_ratio: float
    mismatch_bounds: tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class Gibbs:
    """A Gibbs measure G, with ``dG/dQ ∝ exp(-risk / λ)``.

    For λ > 0 it solves two problems. It minimises ``risk + λ divergence``, and it has the least
    risk of all measures whose divergence from Q is no larger. For λ < 0 it maximises both instead.

    Attributes
    ----------
    temperature : float
        The temperature λ.
    probabilities : (models,) array
        The probability of each model under G.
    risk : float
        The expected risk under G.
    divergence : float
        The relative entropy ``D(G ‖ Q)``, in nats.
    log_partition : float
        ``log Σ Q exp(-risk / λ)``. The optimum of the first problem is -λ times this.
    """

    temperature: float
    probabilities: Vector
    risk: float
    divergence: float
    log_partition: float


# The generalisation error


def analyse(
    algorithm: Algorithm, temperature: float = 1.0, reference: ArrayLike | None = None
) -> Analysis:
    """Compute a client's generalisation error, by its definition and by both closed forms.

    Parameters
    ----------
    algorithm : Algorithm
        One client's algorithm, from `compose`.
    temperature : float
        The temperature λ, of either sign.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.

    Returns
    -------
    analysis : Analysis
        The error, its closed forms and their terms, each as a single number.

    Examples
    --------
    Two clients learn a coin's bias by federated averaging.

    >>> import numpy as np
    >>> from fedgc import finite
    >>> grid = np.linspace(0, 1, 9)
    >>> loss = np.subtract.outer(grid, [0, 1]) ** 2
    >>> sources = [finite.Source([0.8, 0.2], loss, 3), finite.Source([0.3, 0.7], loss, 5)]
    >>> first, second = finite.compose(finite.fedavg(sources, grid, 2, step=0.5, noise=0.1))
    >>> result = finite.analyse(first, temperature=0.5)
    >>> print(f"{result.error:.5f} = {result.first_form:.5f} = {result.second_form:.5f}")
    0.03600 = 0.03600 = 0.03600
    """
    logs = _log_measures(algorithm, temperature, reference)
    train_risk = logs.mean(logs.P, logs.risks)
    # A model is independent of fresh data, so it is as if it were drawn from P̄.
    test_risk = logs.mean(logs.marginal, logs.risks)
    mutual = logs.mean(logs.P, logs.P - logs.marginal)
    lautum = logs.mean(logs.marginal, logs.marginal - logs.P)
    to_gibbs = _log_ratio(logs.P, logs.gibbs)
    own_divergence = logs.mean(logs.P, to_gibbs)
    fresh_divergence = logs.mean(logs.P, _log_ratio(logs.P, logs.mean_over_data(logs.gibbs)))

    mismatch = first_form = second_form = None
    if own_divergence < math.inf:
        mismatch = logs.mean(logs.marginal, to_gibbs) - own_divergence
        second_form = temperature * (fresh_divergence - own_divergence)
        if lautum < math.inf:
            first_form = temperature * (mutual + lautum + mismatch)
    return Analysis(
        error=test_risk - train_risk,
        train_risk=train_risk,
        test_risk=test_risk,
        first_form=first_form,
        second_form=second_form,
        mutual=mutual,
        lautum=lautum,
        mismatch=mismatch,
        own_divergence=own_divergence,
        fresh_divergence=fresh_divergence,
        marginal_divergence=logs.mean(logs.marginal, logs.marginal - logs.gibbs),
        violations=logs.violations,
    )


def hypothesis_tests(
    algorithm: Algorithm,
    threshold: float,
    temperature: float = 1.0,
    reference: ArrayLike | None = None,
) -> HypothesisTests:
    """Compute how often the independence test and the mismatch test accept, and bound J.

    Parameters
    ----------
    algorithm : Algorithm
        One client's algorithm, from `compose`.
    threshold : float
        γ, the log likelihood ratio at which the tests accept. It is finite and above zero.
    temperature : float
        The temperature λ, of either sign.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.

    Returns
    -------
    tests : HypothesisTests
        Each test's two probabilities of accepting, and the bounds on J.

    Examples
    --------
    Two clients learn a coin's bias by federated averaging. The bounds enclose the exact J.

    >>> import numpy as np
    >>> from fedgc import finite
    >>> grid = np.linspace(0, 1, 9)
    >>> loss = np.subtract.outer(grid, [0, 1]) ** 2
    >>> sources = [finite.Source([0.8, 0.2], loss, 3), finite.Source([0.3, 0.7], loss, 5)]
    >>> first, second = finite.compose(finite.fedavg(sources, grid, 2, step=0.5, noise=0.1))
    >>> low, high = finite.hypothesis_tests(first, threshold=1.0).mismatch_bounds
    >>> low <= finite.analyse(first).mismatch <= high
    True
    """
    if not 0 < threshold < math.inf:
        raise FedGCError(f"threshold is {threshold:g}. Choose a finite γ above zero.")
    logs = _log_measures(algorithm, temperature, reference)
    is_dependent = logs.P - logs.marginal >= threshold
    to_gibbs = _log_ratio(logs.P, logs.gibbs)
    in_region = to_gibbs >= threshold
    least = float(to_gibbs.min())
    greatest = float(to_gibbs.max())

    # The log ratio lies at most `above` over γ within the region, and `below` under γ outside it.
    above = np.where(in_region, greatest - threshold, 0.0)
    below = np.where(in_region, 0.0, threshold - least)
    lower = -logs.mean(logs.marginal, below) - logs.mean(logs.P, above)
    upper = logs.mean(logs.marginal, above) + logs.mean(logs.P, below)
    return HypothesisTests(
        independence=(logs.chance(logs.P, is_dependent), logs.chance(logs.marginal, is_dependent)),
        mismatch=(logs.chance(logs.P, in_region), logs.chance(logs.gibbs, in_region)),
        region_if_independent=logs.chance(logs.marginal, in_region),
        least_log_ratio=least,
        greatest_log_ratio=greatest,
        mismatch_bounds=(lower, upper) if greatest < math.inf else None,
    )


@dataclass(frozen=True)
class _LogMeasures:
    """The logarithms of the measures, over those models that the client ever chooses.

    Attributes
    ----------
    data : (rows, 1) array
        The log probability of each row's data.
    P, gibbs : (rows, models) arrays
        The logs of P and of G.
    marginal : (models,) array
        The log of P̄.
    risks : (rows, models) array
        The empirical risks, which are not logarithms.
    violations : tuple of str
        A sentence for each absolute continuity that fails.
    """

    data: Matrix
    P: Matrix
    marginal: Matrix
    gibbs: Matrix
    risks: Matrix
    violations: tuple[str, ...]

    def mean(self, log_measure: Matrix, values: Matrix) -> float:
        """Return the mean of `values` over the data, and over a model drawn from the measure.

        An infinite value makes the mean infinite however unlikely it is, unless it is impossible.
        """
        log_weights, values = np.broadcast_arrays(self.data + log_measure, values)
        is_possible = log_weights > -np.inf
        values = values[is_possible]
        infinite = values[np.isinf(values)]
        if len(infinite):
            return float(infinite[0])
        return float(np.sum(np.exp(log_weights[is_possible]) * values))

    def chance(self, log_measure: Matrix, region: Mask) -> float:
        """Return the probability of a region of shape (rows, models), under the measure."""
        return min(float(np.exp(self.data + log_measure)[region].sum()), 1.0)

    def mean_over_data(self, values: Matrix) -> Matrix:
        """Return each model's mean of `values` over the data. One that Q forbids stays at -∞."""
        is_finite = np.isfinite(values[0])
        means = np.exp(self.data[:, 0]) @ np.where(is_finite, values, 0)
        return np.where(is_finite, means, -np.inf)


def _log_measures(
    algorithm: Algorithm, temperature: float, reference: ArrayLike | None
) -> _LogMeasures:
    """Compute P̄ and G for an algorithm, and check the absolute continuities."""
    data = algorithm.log_data[:, None]
    log_Q = _log_reference(reference, algorithm.risks.shape[1])
    marginal = logsumexp(data + algorithm.log_models, axis=0)
    used = marginal > -np.inf
    allowed = log_Q > -np.inf
    failures = {
        _FORBIDDEN: used & ~allowed,
        _RULED_OUT: used & np.isinf(algorithm.log_models).any(axis=0),
        _UNUSED: allowed & ~used,
    }
    return _LogMeasures(
        data=data,
        P=algorithm.log_models[:, used],
        marginal=marginal[used],
        gibbs=_log_gibbs(algorithm.risks, temperature, log_Q)[:, used],
        risks=algorithm.risks[:, used],
        violations=tuple(
            text.format(np.array2string(np.flatnonzero(models), threshold=8))
            for text, models in failures.items()
            if models.any()
        ),
    )


def _log_ratio(numerator: Matrix, denominator: Matrix) -> Matrix:
    """Subtract two log measures. Where the first measure is 0 the result is -∞, and never NaN."""
    return numerator - np.where(numerator > -np.inf, denominator, 0.0)


# Gibbs measures


def gibbs(risks: ArrayLike, temperature: float, reference: ArrayLike | None = None) -> Gibbs:
    """Find the Gibbs measure at a temperature.

    Parameters
    ----------
    risks : (models,) array
        Each model's empirical risk on one data set.
    temperature : float
        The temperature λ, of either sign.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.

    Returns
    -------
    measure : Gibbs
        The measure's `probabilities`, of shape (models,), with its risk and its divergence from Q.

    Examples
    --------
    >>> from fedgc import finite
    >>> finite.gibbs([0.0, 1.0, 2.0], temperature=1.0).probabilities.round(3)
    array([0.665, 0.245, 0.09 ])
    """
    risks = _checked_risks(risks)
    log_Q = _log_reference(reference, len(risks))
    logs = _log_gibbs(risks, temperature, log_Q)
    chances = np.exp(logs)
    allowed = log_Q > -np.inf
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
        Each model's empirical risk on one data set.
    divergence : float
        The most that ``D(P ‖ Q)`` may be, in nats.
    reference : (models,) array or None
        The reference measure Q, which is uniform unless given.
    worst : bool
        Find the measure of greatest risk instead.

    Returns
    -------
    measure : Gibbs
        The Gibbs measure whose temperature gives this divergence. Its `probabilities` have shape
        (models,).

    Examples
    --------
    >>> from fedgc import finite
    >>> best = finite.gibbs_within([0.0, 1.0, 2.0], divergence=0.1)
    >>> worst = finite.gibbs_within([0.0, 1.0, 2.0], divergence=0.1, worst=True)
    >>> print(f"{best.risk:.3f} to {worst.risk:.3f}")
    0.639 to 1.361
    """
    risks = _checked_risks(risks)
    spread = float(np.ptp(risks)) or 1.0

    def measure_at(log_sharpness: float) -> Gibbs:
        temperature = spread * math.exp(-log_sharpness)
        return gibbs(risks, -temperature if worst else temperature, reference)

    # The divergence rises with the sharpness, so a root search finds the temperature.
    ends = (-_LARGEST_LOG_SHARPNESS, _LARGEST_LOG_SHARPNESS)
    least, most = (measure_at(end).divergence for end in ends)
    if not least < divergence < most:
        raise FedGCError(
            f"No Gibbs measure has a divergence of {divergence:g}. Choose one above {least:.6g}, "
            f"that of Q itself, and below {most:.6g}, where only the extreme models are left."
        )
    log_sharpness = brentq(lambda x: measure_at(x).divergence - divergence, *ends, xtol=1e-14)
    return measure_at(log_sharpness)


def _log_gibbs(risks: Matrix, temperature: float, log_Q: Vector) -> Matrix:
    """Return the log probabilities of Gibbs measures, given risks of shape (..., models)."""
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


def _log_reference(reference: ArrayLike | None, models: int) -> Vector:
    """Check the reference measure Q, and return its log. It need not sum to 1."""
    if reference is None:
        reference = np.full(models, 1 / models)
    weights = as_numbers(reference, "reference")
    if weights.shape != (models,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise FedGCError(
            f"reference must hold a finite weight for each of the {models} models, with none "
            "negative and one or more positive."
        )
    with np.errstate(divide="ignore"):
        return np.log(weights)


def _checked_risks(risks: ArrayLike) -> Vector:
    vector = as_numbers(risks, "risks")
    if vector.ndim != 1 or not len(vector) or not np.isfinite(vector).all():
        raise FedGCError("risks must be a vector with one finite number for each model.")
    return vector
