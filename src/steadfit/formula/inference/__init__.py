"""What follows from a minimum: errors, intervals, bands and derived quantities."""
