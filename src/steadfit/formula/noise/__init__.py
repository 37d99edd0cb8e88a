"""The noise models, each of which is a loss that a fit minimises."""
