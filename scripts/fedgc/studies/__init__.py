"""The papers' figures and claims, and the calibrations on plants with a known truth."""
