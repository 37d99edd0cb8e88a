"""Expectation-maximisation: the passes over the rows, the prior and the loop."""
