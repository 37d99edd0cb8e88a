"""The steps of symbolic regression: how forms are fitted, extended, mutated and pruned."""
