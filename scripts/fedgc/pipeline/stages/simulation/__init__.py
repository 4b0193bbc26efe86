"""The stages that simulate a plant."""
