"""The search over expressions: their forms, and how they are fitted, grown and pruned."""
