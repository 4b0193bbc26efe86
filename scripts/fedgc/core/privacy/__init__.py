"""Differential privacy: clipping, the Gaussian mechanism and its accounting."""
