"""The steps from components to clusters: mode merging, bootstrap stability and description."""
