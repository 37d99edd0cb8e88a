"""One figure and one table of a formula's fit, for a paper."""
