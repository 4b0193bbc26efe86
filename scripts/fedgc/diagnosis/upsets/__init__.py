"""Checking new rows against normal ones. docs/diagnosis.md has the method."""
