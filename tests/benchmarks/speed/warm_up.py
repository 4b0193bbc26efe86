"""Call the kernels of identification, training and propagation once."""

import numpy as np

from fedgc.federated.covariance import Variances, propagate_moments
from fedgc.federated.train import stable_rates, train_fedgc
from support.plants import simulated_problems

if __name__ == "__main__":
    problem = simulated_problems()[1]
    train_fedgc(problem, stable_rates(problem, 1.0), np.array([1]))
    propagate_moments(problem, stable_rates(problem, 1.0), Variances(1.0, 1.0, 1.0), np.array([1]))
