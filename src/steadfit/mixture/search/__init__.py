"""The search of a sample for the best clusters, their number and their form."""
