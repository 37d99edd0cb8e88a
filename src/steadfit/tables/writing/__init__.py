"""A table as a file of each kind."""
