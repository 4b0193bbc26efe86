"""Functions of time that processes share without any link."""
