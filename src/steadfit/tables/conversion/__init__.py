"""Columns of text as numbers, dates, truth values or labels."""
