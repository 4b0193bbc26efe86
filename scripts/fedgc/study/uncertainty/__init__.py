"""The mean and covariance of FedGC's parameters, round by round."""
