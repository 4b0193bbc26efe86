"""Showing a fitted plant: in words, as a graph, and in a notebook."""
