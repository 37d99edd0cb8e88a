"""The browser app: a local server, the processes that do its work, and the page."""
