"""Finding the best minimum, with no start."""
