"""From a privacy budget to a noise scale, and back.

Gaussian releases compose exactly, even if each depends on the last: with noise of z_i times their
sensitivities, they are as private as one release with ``1 / z² = Σ 1 / z_i²``.

Clipping and Gaussian noise, and the release of a site's rows.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fedgc.core.arrays import Matrix
from fedgc.core.messages import FedGCError
from fedgc.settings import default

# Far past any real privacy, but above the largest that the study of its cost tries.
LARGEST_EPSILON = 1e9


@dataclass(frozen=True)
class PrivacyBudget:
    """The (ε, δ) that all messages may spend together, and how far out they are clipped."""

    epsilon: float
    delta: float = default("privacy", "delta")
    clip: float = default("privacy", "clip")

    def __post_init__(self) -> None:
        for name, limit in (("epsilon", LARGEST_EPSILON), ("delta", 1), ("clip", math.inf)):
            if not 0 < (value := getattr(self, name)) < limit:
                below = "finite" if limit == math.inf else f"below {limit:g}"
                raise FedGCError(f"The privacy {name} is {value:g}. Set it above 0 and {below}.")

    def bound(self, values: int) -> float:
        """The largest norm of a message that is made from this many values of variance 1."""
        return self.clip * math.sqrt(values)


def budget_of(privacy: Mapping[str, Any]) -> PrivacyBudget | None:
    """The budget of the `privacy` settings, or None if privacy is off."""
    return None if privacy["epsilon"] is None else PrivacyBudget(**privacy)


# The search is slow, and a study asks for the same few budgets thousands of times.
@cache
def noise_multiplier(budget: PrivacyBudget, releases: int = 1) -> float:
    """The noise's deviation over the sensitivity, at which `releases` spend the whole budget."""
    from dp_accounting import get_sigma_gaussian  # Seconds to import, and most runs never need it.

    with np.errstate(divide="ignore"):  # Its search passes through a δ of 0.
        return float(get_sigma_gaussian(budget.epsilon, budget.delta)) * math.sqrt(releases)


def total_epsilon(releases: Iterable[tuple[int, float]], delta: float) -> float:
    """The ε of all releases together, given as pairs of a count and a noise multiplier."""
    from dp_accounting import get_epsilon_gaussian

    precision = sum(count / multiplier**2 for count, multiplier in releases)
    with np.errstate(divide="ignore"):
        return float(get_epsilon_gaussian(precision**-0.5, delta))


# Standard normal draws of a shape. Only a study of simulated data passes `rng.standard_normal`.
Noise = Callable[[tuple[int, ...]], Matrix]


def system_noise(shape: tuple[int, ...]) -> Matrix:
    """Standard normal draws from the operating system's entropy, by Box and Muller's transform.

    NumPy's generators are predictable from their output, whatever their seed.
    """
    bits = np.frombuffer(os.urandom(16 * math.prod(shape)), dtype=np.uint64).reshape(2, *shape)
    radius, turn = ((bits >> np.uint64(11)) + 1.0) / 2.0**53
    return np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * turn)


def clip_rows(rows: Matrix, bound: float) -> Matrix:
    """Shorten each row whose Euclidean norm exceeds `bound`."""
    if not np.isfinite(rows).all():
        raise FedGCError(
            "A message holds a missing or infinite value, which noise cannot hide. "
            "Leave out those rows."
        )
    return rows * (bound / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), bound))


@dataclass(frozen=True)
class GaussianMechanism:
    """The Gaussian mechanism for one kind of message."""

    bound: float
    multiplier: float

    @property
    def deviation(self) -> float:
        # Two clipped messages differ by at most the diameter of the ball.
        return 2 * self.bound * self.multiplier

    def send(self, rows: Matrix, noise: Noise = system_noise) -> Matrix:
        return clip_rows(rows, self.bound) + self.deviation * noise(rows.shape)


@dataclass(frozen=True)
class Release:
    """Rows that may be shared, and facts about them that do not depend on the data."""

    rows: Matrix
    noise_variance: float  # of each entry, independently
    bound: float
    epsilon: float
    delta: float


def release_rows(
    rows: Matrix, budget: PrivacyBudget, noise: Noise = system_noise, reach: int = 1
) -> Release:
    """Release a whole table so that replacing any `reach` of its rows is (ε, δ)-private.

    Each row must be made from one sample alone: no filter, lag or difference may come before.

    Parameters
    ----------
    rows : (samples, values), centred and with a variance near 1 in each column
    """
    channel = GaussianMechanism(budget.bound(rows.shape[1]), noise_multiplier(budget, reach))
    sent = channel.send(rows, noise)
    return Release(sent, channel.deviation**2, channel.bound, budget.epsilon, budget.delta)
