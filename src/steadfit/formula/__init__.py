"""Fitting the user's own formula."""
