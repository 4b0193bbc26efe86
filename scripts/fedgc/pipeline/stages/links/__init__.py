"""The stages that find the links."""
