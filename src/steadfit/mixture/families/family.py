"""What every family of a column can do.

A column's values arrive as floats: numbers as they are, and text as the number of its level. A
family turns them into something that EM can sum, in one of two ways.

A *transformed* family gives one score a row. Within a component, the scores of all such columns are
jointly Gaussian or Student's t, so these columns may be correlated.

An *independent* family is an exponential family, as in latent class analysis. It gives a few
sufficient statistics a row, such as a 1 for its category, and its log density is those times the
component's natural parameters. Within a component it is independent of the other columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from steadfit.core.types import Array


class Family(ABC):
    name: ClassVar[str]
    #: The arguments of the constructor that a saved model holds, in order.
    stored: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def options(cls, values: Array) -> Sequence[Self]:
        """Return the members of the family that a column of these values might follow."""

    def log_jacobian(self, values: Array) -> Array:
        """Return the term that turns a log density of scores or statistics into one of values."""
        return np.zeros(len(values))


class TransformedFamily(Family):
    #: How many of its parameters are fitted, for the ranking to charge.
    n_fitted: ClassVar[int] = 0

    @abstractmethod
    def scores(self, values: Array) -> Array:
        """Return a rising function of the values, in which an empty cell stays NaN."""

    def resolution(self, distinct: Array, counts: Array, step: float) -> float:
        """Return a rounding `step` of the values as one of scores, where values are most tied."""
        widths = self.scores(distinct + step / 2) - self.scores(distinct - step / 2)
        return float(np.sqrt(np.average(widths**2, weights=counts**2)))


class IndependentFamily(Family):
    @property
    @abstractmethod
    def width(self) -> int:
        """The number of statistics."""

    @abstractmethod
    def statistics(self, values: Array) -> Array:
        """Return the sufficient statistics (n, width), which are all zero for an empty cell."""

    @abstractmethod
    def natural_params(self, stat_sums: Array) -> Array:
        """Take the M-step: return natural parameters (k, width) from the summed statistics."""

    @abstractmethod
    def evidence(self, stat_sums: Array) -> float:
        """Return the log marginal likelihood of the rows that have these summed statistics."""


class IndependentColumns(NamedTuple):
    """Independent families whose statistics lie side by side."""

    families: tuple[IndependentFamily, ...] = ()

    def spans(self) -> Iterator[tuple[IndependentFamily, slice]]:
        end = 0
        for family in self.families:
            yield family, slice(end, end := end + family.width)

    def natural_params(self, stat_sums: Array) -> Array:
        return np.hstack(
            [family.natural_params(stat_sums[:, span]) for family, span in self.spans()]
        )

    def evidence(self, stat_sums: Array) -> float:
        return sum(family.evidence(stat_sums[:, span]) for family, span in self.spans())


NO_INDEPENDENT = IndependentColumns()
