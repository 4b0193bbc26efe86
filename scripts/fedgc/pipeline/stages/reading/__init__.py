"""The stages that fetch and read files."""
