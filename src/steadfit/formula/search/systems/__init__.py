"""Starts for a curve that shows no roles, as differential and implicit equations do not."""
