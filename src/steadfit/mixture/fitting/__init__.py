"""The stages of a fit in their order, from a table and settings to a fitted model."""
