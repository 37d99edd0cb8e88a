"""From a table and the settings to the problem that is solved: its curve and its rows."""
