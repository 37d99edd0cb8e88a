"""Which rows are the header, the units and the data."""
