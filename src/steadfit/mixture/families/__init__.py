"""The distributions that a component may have, and their parameters."""
