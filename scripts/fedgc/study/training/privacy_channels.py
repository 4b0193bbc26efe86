"""How one process's budget is spread over FedGC's messages.

A Kalman state and θ carry every earlier sample, so one changed sample can change all later
messages. Each message is therefore charged in full, which protects the process's whole record.
"""

import math
from dataclasses import dataclass

from fedgc.core.privacy import GaussianMechanism, PrivacyBudget, noise_multiplier


@dataclass(frozen=True)
class Channels:
    rounds: int
    states: GaussianMechanism  # c, up in each round
    corrections: GaussianMechanism  # θ u, the augmented state less c, up in each round
    Gamma: GaussianMechanism  # Cov(c, c + θ u), up once
    Psi: GaussianMechanism  # Cov(vec θ, c + θ u), up once
    residuals: GaussianMechanism  # r, the server's gradient but for 2 Aᵀ, down each round

    @property
    def upward(self) -> dict[str, tuple[int, GaussianMechanism]]:
        """Everything that leaves the process, with the number of messages of each kind."""
        return {
            "states": (self.rounds, self.states),
            "corrections": (self.rounds, self.corrections),
            "Gamma": (1, self.Gamma),
            "Psi": (1, self.Psi),
        }


def fedgc_channels(budget: PrivacyBudget, sensors: int, states: int, rounds: int) -> Channels:
    """Give a third of the budget each to the states, the corrections and the cross-covariances.

    No bound depends on the data, only on their being standardised. The residuals are made from
    released messages and so cost the processes nothing. They get a whole budget of their own,
    which hides all that the server holds from the client that reads them.
    """
    single, bound = noise_multiplier(budget), budget.bound(sensors)
    stream = GaussianMechanism(bound, single * math.sqrt(3 * rounds))
    return Channels(
        rounds=rounds,
        states=stream,
        corrections=stream,
        Gamma=GaussianMechanism(bound * bound, single * math.sqrt(6)),
        Psi=GaussianMechanism(budget.bound(states) * bound, single * math.sqrt(6)),
        residuals=GaussianMechanism(bound, single * math.sqrt(rounds)),
    )
