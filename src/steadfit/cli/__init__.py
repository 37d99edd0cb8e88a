"""The `steadfit` command. Numeric libraries are imported only once a command runs."""
