"""The recursion against many trainings: python -m benchmarks.closure_error, from tests/."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedgc.core.messages import progress
from fedgc.federated.covariance import Variances, propagate_moments
from fedgc.federated.cross_covariance import ensemble_moments
from fedgc.federated.train import log_spaced_rounds, stable_rates
from support.plants import hai_problems, simulated_problems
from support.synthetic import synthetic_study

MEMBERS, ROWS = 20_000, 101


def gaps(whole, noise):
    """At each round, the larger of the two traces' relative errors."""
    problem = replace(whole, sensors=whole.sensors[:ROWS], rounds=whole.rounds[whole.rounds < ROWS])
    rounds = log_spaced_rounds(len(problem.rounds), 12)
    case = problem, stable_rates(whole, 1.0), Variances(noise, 1e-6, 1e-6), rounds
    ours, theirs = (
        propagate_moments(*case),
        ensemble_moments(*case, MEMBERS, np.random.default_rng(1)),
    )
    ratios = [
        getattr(ours, name).sum(axis=1) / getattr(theirs, name).sum(axis=1)
        for name in ("theta_variance", "A_hat_variance")
    ]
    return pd.Series(np.abs(np.array(ratios) - 1).max(axis=0), index=rounds)


if __name__ == "__main__":
    records = {
        "synthetic": synthetic_study(rows=10_001).problems,
        "simulated": simulated_problems(),
        "HAI": hai_problems(),
    }
    table = {
        (noise, name): pd.concat([gaps(client, noise) for client in clients], axis=1).max(axis=1)
        for name, clients in progress(records.items(), "records")
        for noise in (0.01, 1.0)
    }
    print(pd.DataFrame(table).sort_index(axis=1).rename_axis("round").map("{:.1%}".format))
