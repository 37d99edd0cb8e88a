"""The compiled code that runs a tape.

Compiling each formula would cost a large part of a second, and could not be cached. This is
compiled once for all formulas, and each of its parts only when a tape first needs it.
"""
