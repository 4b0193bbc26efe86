"""Federated Granger causality (FedGC): identification, training and its uncertainty."""
