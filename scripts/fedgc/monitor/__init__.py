"""The monitor: what went wrong in new data, and in which process it began."""
