"""Local solvers, which go from a start to the nearest minimum."""
