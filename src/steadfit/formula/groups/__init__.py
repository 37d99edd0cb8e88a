"""One formula, fitted to many groups at once."""
