"""The stages that measure and draw the generalisation error."""
