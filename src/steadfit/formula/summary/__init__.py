"""A formula's fit as an answer in words, as plain data and as sections to display."""
