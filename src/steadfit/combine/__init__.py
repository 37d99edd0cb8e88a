"""What needs two models: comparing them, and telling a regression which rows are unfamiliar."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
