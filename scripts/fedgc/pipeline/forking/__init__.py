"""The jobs of a local run are forked from one process, so that each library is imported once."""
