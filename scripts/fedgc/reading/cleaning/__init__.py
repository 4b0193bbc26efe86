"""From cells to even rows of numbers, without holes or columns that add nothing."""
