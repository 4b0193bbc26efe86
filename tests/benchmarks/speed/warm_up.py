"""Call the kernels of identification, training and propagation once."""

import numpy as np

from fedgc.federated.covariance import Variances, propagate
from fedgc.federated.train import stable_rates, train
from support.plants import simulated_problems

if __name__ == "__main__":
    problem = simulated_problems()[1]
    train(problem, stable_rates(problem, 1.0), np.array([1]))
    propagate(problem, stable_rates(problem, 1.0), Variances(1.0, 1.0, 1.0), np.array([1]))
