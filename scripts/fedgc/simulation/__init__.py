"""Simulated plants with known links."""
