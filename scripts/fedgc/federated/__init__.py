"""Federated Granger causality (FedGC): identification, training and its uncertainty.

Read the modules in this order. docs/method.md explains the method.

- `state_space` defines the linear model, and `simulate` draws plants and records from it.
- `identify` fits that model to a record, and `kalman` filters each client's states.
- `train` is FedGC's gradient descent, with or without differential privacy.
- `covariance` and `cross_covariance` propagate uncertainty through that training.
- `estimates` is a consistent errors-in-variables estimator of the same blocks.
- `result` runs these steps and builds their tables, and `plots` draws them.

Only `plots` imports matplotlib, and the other modules import it only when they draw.
"""
