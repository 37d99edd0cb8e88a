"""Draws from the posterior of a fit, by Markov chains that need no tuning."""
