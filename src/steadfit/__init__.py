"""Fit a model to a table. The fit is right, or it says what is wrong."""

import lazy_loader

__version__ = "0.2.0"

# The numeric libraries take seconds to import, so each package fetches a name when it is first
# used. The names are in the stub beside this file, which editors and type checkers also read.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
