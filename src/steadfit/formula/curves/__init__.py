"""From a graph, or a Python function, to numbers."""
