"""What a site does with its own columns."""
