"""A fit as one self-contained HTML page, and its plots as Matplotlib figures or files."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
