"""The configuration: its schema, its validation and each data set's settings."""
