"""How well the trained cascade did on held-out rows, and reasons to doubt that."""
