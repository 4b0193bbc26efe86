"""The sealed exchange, in which owners learn their links without showing any readings."""
