"""From plant files to a normalised record."""
