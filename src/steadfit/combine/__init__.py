"""What needs two models: comparing them, and telling a regression which rows are unfamiliar."""

from typing import TYPE_CHECKING

from steadfit.combine.result import Comparison
from steadfit.combine.unfamiliar import remember_inputs

if TYPE_CHECKING:
    from steadfit.combine.comparing import compare

__all__ = ["Comparison", "compare", "remember_inputs"]


def __getattr__(name: str) -> object:
    # `compare` needs the boosters, which saving a formula must not load.
    if name != "compare":
        raise AttributeError(f"module 'steadfit.combine' has no attribute {name!r}")
    from steadfit.combine.comparing import compare

    return compare
