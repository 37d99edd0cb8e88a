"""The plots of each kind of model."""
