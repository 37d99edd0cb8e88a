"""Finding a formula for a table: named laws, a search over expressions, and counts of peaks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
