"""From a start to the nearest minimum."""
