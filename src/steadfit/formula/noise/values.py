"""The parameters of the noise, as distinct from those of the curve."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch


class NoiseValues(NamedTuple):
    """The noise's parameters. Each is one number, or an array whose last axis is groups or rows.

    A part of the noise reads those that it needs. Model files store them in this order.
    """

    #: The standard deviation of a reading of weight 1, where the variance function is 1.
    scale: Any = 1.0
    #: The correlation of rows that are one step apart.
    correlation: Any = 0.0
    #: A chosen variance function is hypot(floor, curve / peak) ** power.
    floor: Any = 0.0
    power: Any = 0.0
    peak: Any = 1.0
    #: The degrees of freedom of Student's t.
    tails: Any = math.inf
    #: The negative binomial's 1/θ.
    inverse_theta: Any = 0.0

    @classmethod
    def of(cls, table: Array) -> Self:
        """Return the values in a `table` (groups, k). Those that it lacks keep their defaults."""
        return cls(*table.T)

    def table(self, count: int) -> Array:
        """Return the values of `count` groups as one array (groups, k)."""
        return np.column_stack([np.broadcast_to(one, count) for one in self])

    def take(self, groups: Array) -> Self:
        return type(self)(*(one[groups] if np.size(one) > 1 else one for one in self))

    def per_row(self, batch: Batch) -> Self:
        """Return each group's values in a form that broadcasts against the batch's rows."""
        if len(batch) == 1:
            return self
        varies = (np.shape(one)[-1:] == (len(batch),) for one in self)
        pairs = zip(self, varies, strict=True)
        return type(self)(*(one.repeat(batch.sizes, axis=-1) if own else one for one, own in pairs))
