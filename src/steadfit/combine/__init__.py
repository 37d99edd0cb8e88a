"""What needs two models: comparing them, and telling a regression which rows are unfamiliar."""

from steadfit.combine.unfamiliar import remember_inputs

__all__ = ["remember_inputs"]
