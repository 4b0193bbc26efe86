"""Measuring how often the edge test is wrong, on simulated plants and on real records."""
