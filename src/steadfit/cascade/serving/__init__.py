"""A fitted cascade at work: predicting new rows, checking them, and being saved."""
