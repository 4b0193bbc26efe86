"""Whether a client's trained θ holds on stretches of its record that it did not train on."""

from dataclasses import dataclass, replace

import numpy as np

from fedgc.arrays import Indices, Matrix
from fedgc.errors import FedGCError
from fedgc.federation.problem import ClientProblem, Rates
from fedgc.federation.training import train
from fedgc.generalization.gaussian import empirical_risk, rotated
from fedgc.generalization.intervals import Estimate, mean_estimate
from fedgc.generalization.splits import Blocking, held_out_splits

# A risk this far below the sensors' variance is rounding, and a ratio to it means nothing.
_NEGLIGIBLE = 1e-10
_DIVERGED = 1e6


@dataclass(frozen=True)
class Holdout:
    """Means over the blocks, in squared units of the normalised sensors."""

    train_risk: float
    test_risk: float
    alone_test_risk: float
    variance: float  # of the sensors, summed: the risk of guessing their means
    error: Estimate  # test less train
    federation_cost: Estimate  # test risk, federated less alone


def alone(rates: Rates) -> Rates:
    """The rates of a client that ignores the server."""
    return replace(rates, coupling=0.0)


def hold_out(problem: ClientProblem, rates: Rates, blocking: Blocking) -> Holdout:
    """Train from zero without each block in turn, federated and alone, and test on the block."""
    risks = []
    with np.errstate(invalid="ignore", over="ignore"):
        for training, testing in held_out_splits(problem.rounds, blocking):
            seen, unseen = empirical_risk(problem, training), empirical_risk(problem, testing)
            federated, solitary = (_trained(problem, r, training) for r in (rates, alone(rates)))
            risks.append([seen.at(federated), unseen.at(federated), unseen.at(solitary)])
    variance = float(problem.sensors.var(axis=0).sum())
    if not np.all(np.abs(risks) <= _DIVERGED * variance):
        raise FedGCError(
            "Training diverged on a part of the record. Lower the rates under training."
        )
    train_risk, test_risk, alone_risk = np.transpose(risks)
    if min(train_risk.mean(), alone_risk.mean()) <= _NEGLIGIBLE * variance:
        raise FedGCError("Its sensors are predicted without error, so there is none to compare.")
    return Holdout(
        train_risk=float(train_risk.mean()),
        test_risk=float(test_risk.mean()),
        alone_test_risk=float(alone_risk.mean()),
        variance=variance,
        error=mean_estimate(test_risk - train_risk),
        federation_cost=mean_estimate(test_risk - alone_risk),
    )


def _trained(problem: ClientProblem, rates: Rates, rounds: Indices) -> Matrix:
    history = train(replace(problem, rounds=rounds), rates, np.array([len(rounds)]))
    return rotated(problem, history.theta[-1])
