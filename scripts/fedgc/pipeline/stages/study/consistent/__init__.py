"""The stages of the consistent server step."""
