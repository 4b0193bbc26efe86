"""Links over time: their strength in each period, and whether they changed."""
