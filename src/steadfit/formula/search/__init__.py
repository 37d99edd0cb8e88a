"""The global search finds the best minimum, and needs no starting values."""
