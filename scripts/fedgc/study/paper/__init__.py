"""The studies of the uncertainty paper: its curves, its tables and a check of its claims."""
