"""What goes wrong in a plant, and where it starts."""
