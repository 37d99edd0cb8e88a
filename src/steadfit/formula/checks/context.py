"""The input of every check, and its output: flags, each a finding with the groups it is about."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.findings import Finding
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.inference.covariance import Optimum
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.sandwich import Sandwich
from steadfit.formula.inference.screening import Screen
from steadfit.formula.inference.sloppiness import Sloppiness
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import SearchResult
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

LEVEL = 0.95  # The confidence level of the intervals by which a fit is judged.
#: With fewer degrees of freedom, a missing term leaves no pattern to be seen.
ENOUGH_DOF = 8


@dataclass(frozen=True)
class CheckContext:
    """What a check may read: a batch of fits, their residuals, and the search that found them."""

    spec: Specification
    samples: Samples
    search_result: SearchResult
    optimum: Optimum
    #: The residuals on the large sample.
    residuals: Residuals
    fits: Fits
    #: The parameters (p,) that have one value in all groups, and those drawn from a population.
    shared: Array
    random: Array
    #: The parameters (groups, p) that are stuck at the edge of the formula's domain.
    at_edge: Array
    #: The groups whose solver was cut off short of a minimum, and whose fit says little.
    stopped_early: Array
    screen: Screen
    #: The noise of the groups that the screen did not clear, if there are any.
    sandwich: Sandwich | None
    sloppiness: Sloppiness

    @property
    def is_noise(self) -> Array:
        """Return where the errors allow for a correlation that is no part of the curve's shape."""
        places = self.fits.quality.lack_of_fit.df1
        found = (self.fits.noise.share > 0) & ~(places < ENOUGH_DOF)
        return found if self.sandwich is None else found & ~self.sandwich.may_be_shape

    @cached_property
    def half_widths(self) -> Array:
        """Return the half-width (groups, p) of each linear confidence interval."""
        uncertainty = self.fits.uncertainty
        return uncertainty.quantile(LEVEL)[:, None] * uncertainty.stderr

    @cached_property
    def runaway(self) -> Array:
        """Return the parameters (groups, p) that run off together."""
        explained = self.stopped_early | self.sloppiness.is_sloppy
        return self.fits.runaway(self.spec.curve) & ~explained[:, None]

    def list_parameters(self, mask: Array) -> str:
        """Return as text the names of the parameters that `mask` (groups, p) marks in any group."""
        return listed(self.spec.curve.named(np.any(mask, axis=0)))


class Flag(NamedTuple):
    """A finding, with the numbers of the groups that it is about."""

    finding: Finding
    groups: Array
    #: Whether the figures in its message are those of the first of these groups.
    has_figures: bool = False
    #: If it comes from a significance test, its one group's p-value and the test's level.
    p_value: float = 0.0
    level: float = 0.0
    #: The labels of the rows that are the subject of its message, which begins with a verb.
    labels: Array | None = None
    #: Whether it is about the fit as a whole, so that its message names no group.
    is_general: bool = False


#: A finding, or a function that makes one from a group's number.
Wording = Finding | Callable[[int], Finding]


def flag_groups(hit: Array, wording: Wording) -> Iterator[Flag]:
    """Yield a finding, paired with the groups that the mask `hit` marks, if it marks any."""
    if len(groups := hit.nonzero()[0]):
        yield _flag(groups, wording)


def flag_significant(p_values: Array, level: float, wording: Wording) -> Iterator[Flag]:
    """Yield a flag for each group whose p-value is below the significance level."""
    for group in (p_values < level).nonzero()[0][:, None]:
        yield _flag(group, wording)._replace(p_value=p_values[group[0]], level=level)


def _flag(groups: Array, wording: Wording) -> Flag:
    if isinstance(wording, Finding):
        return Flag(wording, groups)
    return Flag(wording(groups[0]), groups, has_figures=True)
