"""The stages of the `paper` target."""
