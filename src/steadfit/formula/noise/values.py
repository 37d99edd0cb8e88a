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
    #: A chosen variance function is hypot(floor, curve / peak) ** power. Several responses differ
    #: in their units, so `peak` then has the shape (responses, groups).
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
        values, peaks = cls(*table.T[: len(cls._fields)]), table.T[len(cls._fields) :]
        return values._replace(peak=peaks) if len(peaks) else values

    def table(self, count: int) -> Array:
        """Return the values of `count` groups as an array (groups, k), with any peaks last."""
        columns = [*self._replace(peak=1.0), *self.peak] if self._has_responses else self
        return np.column_stack([np.broadcast_to(one, count) for one in columns])

    def take(self, groups: Array) -> Self:
        return type(self)(*(one[..., groups] if np.shape(one)[-1:] > (1,) else one for one in self))

    def of_response(self, number: int) -> Self:
        return self._replace(peak=self.peak[number]) if self._has_responses else self

    def per_row(self, batch: Batch) -> Self:
        """Return each group's values in a form that broadcasts against the batch's rows."""
        if self._has_responses:
            groups = batch.row_groups if self.peak.shape[1] > 1 else 0
            peak = self.peak[np.asarray(batch.responses, np.intp), groups]
            return self._replace(peak=1.0).per_row(batch)._replace(peak=peak)
        if len(batch) == 1:
            return self
        varies = (np.shape(one)[-1:] == (len(batch),) for one in self)
        pairs = zip(self, varies, strict=True)
        return type(self)(*(one.repeat(batch.sizes, axis=-1) if own else one for one, own in pairs))

    @property
    def _has_responses(self) -> bool:
        return np.ndim(self.peak) == 2
