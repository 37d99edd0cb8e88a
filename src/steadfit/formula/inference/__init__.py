"""Inference at a minimum: standard errors, intervals, bands and derived quantities."""
