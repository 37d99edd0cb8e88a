"""A fitted cascade at work: predicting and checking new rows, explaining, and distilling."""
