"""Findings about a curve that misses by more than the known noise, or than the replicates'."""

from collections.abc import Iterator

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import REPORT
from steadfit.core.text import counted, number
from steadfit.formula.checks.context import CheckContext, Flag, flag_significant

_SIGNIFICANCE = 0.005  # Below this, a miss is not put down to luck.
_LACK_OF_FIT = warning(
    "lack_of_fit",
    "The curve misses the means of the replicates by more than they scatter. The formula may lack "
    "a term, or the replicates may share an error, as repeated readings of one sample do. Look at "
    "the residuals (" + REPORT + ").",
)


def check_lack_of_fit(context: CheckContext) -> Iterator[Flag]:
    """Apply the lack-of-fit F-test against pure error, and the χ² test if the noise is known."""
    quality, loss = context.fits.quality, context.spec.loss
    yield from flag_significant(quality.lack_of_fit.p, _SIGNIFICANCE, _LACK_OF_FIT)
    if not context.spec.variance_known:
        return
    p_values, (cause, advice) = quality.p_value, loss.excess

    def measure(group: int) -> str:
        return (
            f"The value of {loss.statistic[1]} is {number(quality.chi2[group])} on "
            f"{counted(round(quality.residual_dof[group]), 'degree')} of freedom "
            f"(p = {p_values[group]:.2g})"
        )

    def too_large(group: int) -> Finding:
        return warning(
            "misfit",
            f"{measure(group)}: the formula misses something, or {cause}, and the errors are too "
            "small. " + advice + " to take the noise from the residuals.",
        )

    def too_small(group: int) -> Finding:
        return note(
            "sigma_too_large",
            f"{measure(group)}: the rows lie closer to the curve than sigma says, so the errors "
            "are too large. " + advice + " to take them from the residuals.",
        )

    yield from flag_significant(p_values, _SIGNIFICANCE, too_large)
    if context.spec.noise.sigma is not None:
        yield from flag_significant(1 - p_values, _SIGNIFICANCE, too_small)
