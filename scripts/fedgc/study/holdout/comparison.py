"""Whether each client's predictions hold on stretches of the record that nothing was fitted to.

Identification is repeated in every split, since it overfits far more than θ does.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector, block_slices
from fedgc.core.messages import FedGCError, progress
from fedgc.federated.identify import IdentificationSettings, identify
from fedgc.federated.kalman import client_states
from fedgc.federated.state_space import Model
from fedgc.federated.train import ClientProblem, Rates, client_problem
from fedgc.study.holdout.gaussian import empirical_risk
from fedgc.study.holdout.intervals import Estimate, mean_estimate
from fedgc.study.holdout.trained import alone, check_converged, trained_mean

# A risk this far below the sensors' variance is rounding, and a ratio to it means nothing.
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Fit:
    """A model, and the centre that is taken off the sensors before it sees them."""

    centre: Vector
    model: Model

    def problems(self, values: Matrix, segment: Indices) -> Iterator[ClientProblem]:
        centred = values - self.centre
        states = client_states(self.model, centred, segment)
        for process, sensors in enumerate(self.model.sensors):
            yield client_problem(self.model, process, centred[:, sensors], states, segment)


@dataclass(frozen=True)
class Holdout:
    """Means over the blocks, in squared units of the normalised sensors."""

    train_risk: float
    test_risk: float
    alone_test_risk: float
    variance: float  # of the sensors, summed: the risk of guessing their means
    error: Estimate  # test less train
    block_errors: Vector  # the same for each block
    federation_cost: Estimate  # test risk, federated less alone


def refit(
    values: Matrix,
    rounds: Indices,
    sensor_dims: Mapping[str, int],
    settings: IdentificationSettings,
) -> Fit:
    """Centre and identify from these rounds alone. The scale stays, as the unit of every risk."""
    runs = np.split(rounds, np.flatnonzero(np.diff(rounds) != 1) + 1)
    stretches = [values[run[0] - 1 : run[-1] + 1] for run in runs]
    varies = np.any([(stretch != stretches[0][0]).any(axis=0) for stretch in stretches], axis=0)
    for name, sensors in zip(sensor_dims, block_slices(sensor_dims.values()), strict=True):
        if not varies[sensors].any():
            raise FedGCError(
                f"The sensors of {name} change in only one stretch of the record, and no model "
                "can be fitted without it. Give a longer record."
            )
    centre = np.sum([stretch.sum(axis=0) for stretch in stretches], axis=0) / sum(
        map(len, stretches)
    )
    centred = [stretch - centre for stretch in stretches]
    return Fit(centre, identify(centred, sensor_dims, settings).model)


def held_out_risks(
    values: Matrix,
    segment: Indices,
    splits: Sequence[tuple[Indices, Indices]],
    fit: Callable[[Indices], Fit],
    choose_rates: Callable[[ClientProblem], Rates],
) -> Matrix:
    """Of shape (processes, splits, 3): train risk, test risk, and test risk if trained alone."""
    risks = [
        [
            _risks(replace(problem, rounds=training), testing, choose_rates)
            for problem in fit(training).problems(values, segment)
        ]
        for training, testing in progress(splits, "held-out blocks")
    ]
    return np.swapaxes(risks, 0, 1)


def compare(risks: Matrix, variance: float) -> Holdout:
    """Sum up one process's `held_out_risks`."""
    check_converged(risks, variance)
    train_risk, test_risk, alone_risk = risks.T
    if min(train_risk.mean(), alone_risk.mean()) <= _NEGLIGIBLE * variance:
        raise FedGCError("Its sensors are predicted without error, so there is none to compare.")
    return Holdout(
        train_risk=float(train_risk.mean()),
        test_risk=float(test_risk.mean()),
        alone_test_risk=float(alone_risk.mean()),
        variance=variance,
        error=mean_estimate(test_risk - train_risk),
        block_errors=test_risk - train_risk,
        federation_cost=mean_estimate(test_risk - alone_risk),
    )


def _risks(
    problem: ClientProblem, testing: Indices, choose_rates: Callable[[ClientProblem], Rates]
) -> list[float]:
    rates = choose_rates(problem)
    seen, unseen = empirical_risk(problem, problem.rounds), empirical_risk(problem, testing)
    with np.errstate(invalid="ignore", over="ignore"):
        federated = trained_mean(problem, rates, problem.rounds)
        solitary = trained_mean(problem, alone(rates), problem.rounds)
        return [seen.at(federated), unseen.at(federated), unseen.at(solitary)]
