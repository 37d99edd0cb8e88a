"""A cascade of boosted trees and other learners, for a column to predict and no equation."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
