"""Findings about the rows' scatter: against their replicates, a given sigma and the curve's size.

By default the errors allow for each of these. It is then a warning only where the rows cannot tell
it from a fault in the formula.
"""

from collections.abc import Iterator

import numpy as np

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import REPORT, setting
from steadfit.core.text import counted, number
from steadfit.core.types import Array
from steadfit.formula.checks.context import ENOUGH_DOF, CheckContext, Flag, flag_significant

_MISFIT_LEVEL = 0.005  # The significance level of the lack-of-fit and χ² tests.
_GROWTH_LEVEL = 0.001
_MATERIAL = 1.15  # An error that is too small by this factor leaves 95% intervals covering 91%.
_LOOK = "Look at the residuals (" + REPORT + ")."
_MISSES_MEANS = "The curve misses the means of the replicates by more than they scatter"
_LACK_OF_FIT = (
    f"{_MISSES_MEANS}. The formula may lack a term, or the replicates may share an error, as "
    "repeated readings of one sample do. "
)
_SHARED_ERROR = note(
    "lack_of_fit",
    f"{_MISSES_MEANS}, in no clear pattern. The errors allow for that as an error that replicates "
    "share, as repeated readings of one sample do. If they share none, the formula is not exact.",
)
SIGMA_TOO_SMALL = note(
    "misfit",
    "The groups as a whole scatter more than sigma says: the formula misses something, or sigma is "
    "too small. So the errors are for noise of the size that the rows show. " + _LOOK,
)
_UNEVEN = warning(
    "uneven_noise",
    "The residuals grow with the curve, but no fit with such noise was found, so the errors may be "
    "too small. " + _LOOK,
)


def check_lack_of_fit(context: CheckContext) -> Iterator[Flag]:
    """Flag a curve that misses the replicates' means, by an F-test against pure error."""
    test = context.fits.quality.lack_of_fit
    if not np.count_nonzero(test.p < _MISFIT_LEVEL):
        return
    is_shared = context.is_noise
    yield from flag_significant(np.where(is_shared, test.p, 1), _MISFIT_LEVEL, _SHARED_ERROR)
    unsettled = warning("lack_of_fit", _LACK_OF_FIT + _LOOK)
    yield from flag_significant(np.where(is_shared, 1, test.p), _MISFIT_LEVEL, unsettled)


def check_known_noise(context: CheckContext) -> Iterator[Flag]:
    """Flag rows that scatter more or less than their known noise allows, by the χ² test."""
    quality, loss, excess = context.fits.quality, context.spec.loss, context.fits.noise.excess
    if loss.counts or not context.spec.variance_known:
        return
    p_values, relative = quality.p_value, setting("absolute_sigma", False)

    def measure(group: int) -> str:
        return (
            f"The value of χ² is {number(quality.chi2[group])} on "
            f"{counted(round(quality.residual_dof[group]), 'degree')} of freedom "
            f"(p = {p_values[group]:.2g})"
        )

    def too_large(group: int) -> Finding:
        seen = f"{measure(group)}: the formula misses something, or sigma is too small"
        if not excess[group] and context.spec.finds_noise:
            return warning("misfit", f"{seen}. The groups as a whole agree with sigma. " + _LOOK)
        if not excess[group]:
            advice = "Set " + relative + " to take the noise from the residuals."
            return warning("misfit", f"{seen}, and the errors are too small. " + advice)
        make = note if quality.residual_dof[group] >= ENOUGH_DOF else warning
        # Any other fit is made again, and then finds a factor of its own.
        times = f"{number(excess[group], 2)} times sigma"
        size = "the size that the rows show" if context.spec.refits_noise else times
        return make("misfit", f"{seen}. So the errors are for noise of {size}. " + _LOOK)

    def too_small(group: int) -> Finding:
        return note(
            "sigma_too_large",
            f"{measure(group)}: the rows lie closer to the curve than sigma says. The errors keep "
            "to sigma, as it may include errors that residuals cannot show. If it only compares "
            "the rows, set " + relative + ".",
        )

    yield from flag_significant(p_values, _MISFIT_LEVEL, too_large)
    yield from flag_significant(1 - p_values, _MISFIT_LEVEL, too_small)


def check_heteroscedasticity(context: CheckContext, eligible: Array) -> Iterator[Flag]:
    """Flag `eligible` groups whose noise grows with the curve, if their errors ignore that.

    It is a warning if a standard error is materially too small, and otherwise a note.
    """
    sandwich, errors = context.sandwich, context.fits.uncertainty
    is_allowed_for = context.spec.finds_noise and not context.spec.refits_noise
    is_allowed_for |= context.spec.loss.is_chosen
    if is_allowed_for or sandwich is None or not sandwich.applies.any():
        return
    # The best of a few alternatives passes a likelihood ratio about a tenth as often as Markov's
    # bound on one of them allows.
    p_values = np.where(sandwich.noise.ratio > 1, 0.1 * np.exp(-sandwich.gain / 2), 1)
    if context.spec.finds_noise:  # The warning stays only if the driver's new fit fails.
        yield from flag_significant(p_values, _GROWTH_LEVEL, _UNEVEN)
        return
    # A reading that is only a limit has a small residual, and so passes for small noise.
    p_values = np.where(eligible & (not context.spec.loss.censoring), p_values, 1)
    excess = np.fmax.reduce(sandwich.widen(errors).stderr / errors.stderr, axis=1, initial=0)
    if (context.shared | context.random).any():  # The groups have one noise, and so one finding.
        excess[:] = excess.max()
    material, seen = excess > _MATERIAL, "The residuals grow with the curve"
    advice = "Use " + setting("loss", "auto") + ", which weights the rows for that."

    def make_finding(group: int) -> Finding:
        effect = f"so the errors are too small, by a factor of up to {excess[group]:.1f}"
        return warning("uneven_noise", f"{seen}, {effect}. " + advice)

    yield from flag_significant(np.where(material, p_values, 1), _GROWTH_LEVEL, make_finding)
    harmless = note("uneven_noise", f"{seen}. The errors hold, but the bands do not. " + advice)
    yield from flag_significant(np.where(material, 1, p_values), _GROWTH_LEVEL, harmless)
