"""Sustained oscillations: each site finds its own, and the server traces them along the links."""
