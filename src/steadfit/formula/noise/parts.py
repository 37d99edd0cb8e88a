"""A model of the noise, as parts that combine.

A reading is the curve, at an x that may itself be in error, plus noise. The noise has a
distribution, grows with the curve by a variance function, may be correlated from row to row, and
may take the reading past a limit at which it is censored.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import numbers
from steadfit.core.data.censoring import ABOVE, BELOW
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.noise.censored import Censoring
from steadfit.formula.noise.correlated import Autoregression
from steadfit.formula.noise.counts import Counts
from steadfit.formula.noise.distributions import NORMAL, Distribution
from steadfit.formula.noise.orthogonal_distance import ErrorsInX
from steadfit.formula.noise.robust import Robust
from steadfit.formula.noise.variance import EVEN, Chosen, VarianceFunction


@dataclass(frozen=True)
class NoiseModel:
    """The parts of a fit's noise, and what follows from which of them there are."""

    #: The value of the setting `loss` that gives this distribution and variance function.
    name: str = "squared"
    distribution: Distribution = NORMAL
    variance: VarianceFunction = EVEN
    censoring: Censoring | None = None
    correlation: Autoregression | None = None
    x_errors: ErrorsInX | None = None
    #: Whether the noise's size is known, from sigma or because the readings are counts.
    is_known: bool = False
    #: Whether all groups have one estimate of the noise, as they do in a joint fit.
    is_pooled: bool = False
    #: Whether the readings are lives, and the curve and the noise are those of their logarithm.
    is_life: bool = False

    @cached_property
    def is_plain(self) -> bool:
        """Return whether this is ordinary least squares, so that nothing is ever reweighted."""
        return self.distribution is NORMAL and self.variance is EVEN and not self.has_options

    @property
    def has_options(self) -> bool:
        """Return whether there is censoring, correlation or an error in x."""
        return bool(self.censoring or self.correlation or self.x_errors)

    @property
    def counts(self) -> Counts | None:
        """Return the distribution, if it is one of counts."""
        return self.distribution if isinstance(self.distribution, Counts) else None

    @property
    def independent_counts(self) -> Counts | None:
        """Return the distribution of counts if it holds exactly, and not only in its variance."""
        return None if self.correlation or self.x_errors else self.counts

    @property
    def is_robust(self) -> bool:
        return isinstance(self.distribution, Robust)

    @property
    def is_chosen(self) -> bool:
        return isinstance(self.variance, Chosen)

    @property
    def is_gaussian(self) -> bool:
        """Return whether the likelihood is that of normal noise on the working rows."""
        return self.distribution is NORMAL and not self.censoring

    @property
    def is_likelihood(self) -> bool:
        """Return whether the cost is the likelihood itself, which a profile must then follow."""
        has_density = self.distribution is NORMAL or self.is_life
        is_tobit = has_density and not (self.correlation or self.x_errors)
        return bool(self.independent_counts or (self.censoring and is_tobit))

    @property
    def streams(self) -> bool:
        """Return whether a chunk's cost needs no other rows, so that a table can be streamed."""
        has_shape = self.is_chosen or (self.counts and not self.counts.has_dispersion)
        return not (self.has_options or has_shape)

    @property
    def keeps_scatter(self) -> bool:
        """Return whether weighted residuals show the noise's scatter, for a lack-of-fit test."""
        is_reweighted = self.is_robust or self.is_chosen or self.is_life
        return not (self.correlation or self.x_errors or is_reweighted)

    @property
    def needs_second_search(self) -> bool:
        """Return whether to search again with the fit's weights, which may move the minimum."""
        return not self.correlation

    @property
    def statistic(self) -> tuple[str, str]:
        """Return what the cost is called where the noise's size is known: in data, and in words."""
        return ("deviance", "the deviance") if self.independent_counts else ("chi2", "χ²")

    @property
    def columns(self) -> list[str]:
        """Return the columns that the parts read, beside the response."""
        along = self.correlation and self.correlation.along
        sigmas = self.x_errors.sigmas if self.x_errors else ()
        event = self.censoring and self.censoring.event and self.censoring.event[0]
        return [name for name in (event, along, *sigmas) if isinstance(name, str)]

    def read(self, frame: pd.DataFrame, observed: str, x: Array) -> tuple[Array, Array]:
        """Return the readings (n,), and the parts' auxiliary values (n, k)."""
        if not self.has_options:
            return numbers(frame[observed]), np.empty((len(frame), 0))
        y, *own = (
            self.censoring.read(frame, observed) if self.censoring else [numbers(frame[observed])]
        )
        own += [self.correlation.read(frame, x)] if self.correlation else []
        own += [self.x_errors.read(frame)] if self.x_errors else []
        return y, np.column_stack(own)

    def sides(self, batch: Batch) -> Array | None:
        """Return the side on which each reading is censored, or None if none can be."""
        return self.censoring.sides(batch) if self.censoring else None

    def is_uninformative(self, batch: Batch) -> Array:
        """Return the rows that add no degree of freedom, which are the limits.

        But a unit that was found failed tells of the lives' spread, if another has outlived it.
        """
        if (sides := self.sides(batch)) is None:
            return np.zeros(batch.n_rows, bool)
        longest = batch.per_row(batch.group_max(np.where(sides == ABOVE, batch.y, -np.inf)))
        return (sides != 0) & ~(self.is_life & (sides == BELOW) & (batch.y < longest))

    def is_exact(self, batch: Batch) -> Array:
        """Return a mask of the readings that are not censored."""
        return self.censoring.sides(batch) == 0 if self.censoring else np.array(True)

    def initial_working(self, batch: Batch) -> Batch:
        """Return working rows from the readings alone, for a search that has no curve yet."""
        weighted = self.variance.initial_working(batch)
        return weighted if self.counts else self.distribution.initial_working(weighted)
