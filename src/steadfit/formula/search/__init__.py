"""The global search for the best minimum, which needs no starting values."""
