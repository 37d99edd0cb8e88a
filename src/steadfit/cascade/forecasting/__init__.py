"""Forecasts of series that run in time."""
