"""Keeping rate constants non-negative, unless a likelihood-ratio test rejects that.

The first fit has no such bound. If a rate constant comes out negative, the fit is made again with
a lower bound of zero, and that one is kept if it is not significantly worse.
"""

from collections.abc import Callable

import numpy as np

from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.checks.context import flag_groups
from steadfit.formula.fitting.batch import BatchFit, BatchMinima, examine
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.rate_bounds import bounded_specifications, unbounded_rates
from steadfit.formula.solvers.records import select_groups
from steadfit.formula.specification import Specification

_CLEARLY_NEGATIVE = 6  # A value so many standard errors below zero is not worth another fit.
_LEVEL = 0.95


def keep_rates_positive(
    minima: BatchMinima, free: BatchFit, refit: Callable[[Specification, Array], BatchMinima]
) -> list[BatchFit]:
    """Refit each group that has a negative rate constant, with its rate constants bounded at zero.

    The bounded fit replaces the `free` one unless a likelihood-ratio test finds it worse. `refit`
    minimises some of the batch's groups again. Each group is refitted at most once.
    """
    if (boundable := boundable_rates(minima.spec, free.fits)) is None:
        return [free]
    # A group is bounded only if one of its own rate constants is negative.
    boundable &= (boundable & (free.fits.params < 0)).any(axis=1, keepdims=True)
    parts, rest = list[BatchFit](), free.groups
    for spec, members in bounded_specifications(minima.spec, boundable):
        rates, groups = boundable[members[0]], free.groups[members]
        if not rates.any():
            continue
        bounded = refit(spec, groups)
        if (found := examine(bounded)) is None:
            continue
        before = select_groups(free.fits, members[found.groups])
        kept = is_as_good(found.fits.quality.deviance - before.quality.deviance, before)
        # A finding may quote one group's figures, so the groups that are kept are examined anew.
        found = found if kept.all() else examine(bounded, found.groups[kept])
        if found:
            parts.append(mark_bounded(found, spec, rates, before.params[kept]).among(groups))
            rest = np.setdiff1d(rest, parts[-1].groups)
    return [*parts, *filter(None, [examine(minima, rest)])] if parts else [free]


def boundable_rates(spec: Specification, fits: Fits) -> Array | None:
    """Return a mask (groups, p) of rate constants that may be bounded, or None if none is negative.

    A rate constant is left free if the user gave it a start or a bound, or if it is many standard
    errors below zero.
    """
    if not spec.equation.rates:
        return None
    plausible = fits.params > -_CLEARLY_NEGATIVE * fits.uncertainty.stderr
    boundable = unbounded_rates(spec) & plausible
    return boundable if (fits.params[boundable] < 0).any() else None


def is_as_good(rise: Array | float, free: Fits) -> Array:
    """Return which groups fit no worse with bounded rates, by a 95% likelihood-ratio test.

    `rise` is the bounded fit's deviance less that of the unbounded fit, `free`.
    """
    return rise <= free.uncertainty.quantile(_LEVEL) ** 2


def mark_bounded(found: BatchFit, spec: Specification, rates: Array, free: Array) -> BatchFit:
    """Return the fit with its bounded `rates` (p,) recorded, and a note for the user.

    The note quotes the negative values in `free` (groups, p), the parameters of the unbounded fit.
    """
    negative = rates & (free < 0)

    def make_finding(group: int) -> Finding:
        pairs = zip(spec.curve.named(negative[group]), free[group, negative[group]], strict=True)
        values = listed((f"{name} = {number(value)}" for name, value in pairs), quote=False)
        return note(
            "kept_positive",
            f"Rate constants were kept at zero or above. A fit with {values} is not significantly "
            "better. If that sign is possible, give it in " + setting("start") + ".",
        )

    flags = [*flag_groups(np.any(negative, axis=1), make_finding), *found.flags]
    return found._replace(nonnegative=found.nonnegative | rates, flags=flags)
