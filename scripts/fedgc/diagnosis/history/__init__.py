"""Checking that carries on from call to call, in a folder. docs/monitoring.md is its guide."""
