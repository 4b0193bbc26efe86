from dataclasses import replace

import numpy as np
import pytest

from fedgc.core.messages import FedGCError
from fedgc.federated.train import check_bounded, stable_rates, stalling_warnings, train
from support.plants import simulated_problems


@pytest.mark.parametrize("rate", ["client", "coupling", "server"])
def test_divergence_names_the_rate_to_lower(rate):
    problem = simulated_problems()[0]
    stable = stable_rates(problem, 1.0)
    rates = replace(stable, **{rate: 5.0})
    result = train(problem, rates, np.array([len(problem.rounds)]))
    with pytest.raises(FedGCError, match=rf"Lower training\.{rate}_rate from 5"):
        check_bounded([result.theta, result.A_hat], rates, stable)


def test_a_pump_that_switches_once_is_named():
    problem, columns = simulated_problems()[0], ["a", "b", "pump", "d", "e"]
    assert stalling_warnings(problem, "boiler", columns) == []
    problem.sensors[:, 2] = 0
    problem.sensors[77, 2] = np.sqrt(len(problem.sensors))
    (warning,) = stalling_warnings(problem, "boiler", columns)
    assert "through pump" in warning
