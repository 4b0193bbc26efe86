"""The self-contained page that gives a data set's answer."""
