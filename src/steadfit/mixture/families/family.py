"""What every family of a column can do.

A column's values arrive as floats: numbers as they are, and text as the number of its level. A
family turns them into something that EM can sum, in one of two ways.

A *scored* family gives one score a row. Within a component, the scores of all such columns are
jointly Gaussian or Student's t, so these columns may be correlated.

A *tallied* family gives a few statistics a row, such as a 1 for its category. Its log density is
those statistics times the component's natural parameters. Within a component it is independent of
the other columns.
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
        """The members of the family that a column with these values, none empty, might follow."""

    def log_jacobian(self, values: Array) -> Array:
        """What turns the log density of the score or statistics into that of the values."""
        return np.zeros(len(values))

    def describe(self) -> str:
        return self.name


class TransformedFamily(Family):
    #: How many of its parameters are fitted, for the ranking to charge.
    n_fitted: ClassVar[int] = 0

    @abstractmethod
    def scores(self, values: Array) -> Array:
        """A rising function of the values, in which an empty cell stays NaN."""

    def step(self, distinct: Array, counts: Array, step: float) -> float:
        """A rounding `step` of the values as one of the scores, where the values are most tied."""
        widths = self.scores(distinct + step / 2) - self.scores(distinct - step / 2)
        return float(np.sqrt(np.average(widths**2, weights=counts**2)))


class IndependentFamily(Family):
    @property
    @abstractmethod
    def width(self) -> int:
        """The number of statistics."""

    @abstractmethod
    def statistics(self, values: Array) -> Array:
        """(n, width), all zero for an empty cell."""

    @abstractmethod
    def naturals(self, tallies: Array) -> Array:
        """The M-step: natural parameters (k, width) from each component's summed statistics."""

    @abstractmethod
    def evidence(self, tallies: Array) -> float:
        """The log probability of the tallied rows, with the parameters integrated out."""


class TalliedColumns(NamedTuple):
    """Tallied families whose statistics lie side by side."""

    families: tuple[IndependentFamily, ...] = ()

    def spans(self) -> Iterator[tuple[IndependentFamily, slice]]:
        end = 0
        for family in self.families:
            yield family, slice(end, end := end + family.width)

    def naturals(self, tallies: Array) -> Array:
        return np.hstack([family.naturals(tallies[:, span]) for family, span in self.spans()])

    def evidence(self, tallies: Array) -> float:
        return sum(family.evidence(tallies[:, span]) for family, span in self.spans())


NOT_TALLIED = TalliedColumns()
