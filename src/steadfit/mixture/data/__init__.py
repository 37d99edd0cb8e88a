"""From a table to rows of numbers, and what can be said of its columns before any fit."""
