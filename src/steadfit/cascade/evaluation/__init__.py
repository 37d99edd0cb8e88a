"""The trained cascade's held-out scores, and the reasons to doubt them."""
