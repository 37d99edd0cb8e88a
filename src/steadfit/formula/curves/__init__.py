"""This package evaluates an expression graph or a Python function, with its derivatives."""
