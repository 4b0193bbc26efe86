"""The stage of the second paper."""
