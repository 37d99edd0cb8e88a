"""Findings about priors: that the rows contradict them, and that the posterior has two modes."""

from collections.abc import Iterator

import numpy as np

from steadfit.core.findings import Finding, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag, flag_groups, flag_significant
from steadfit.formula.specification import Specification

CONFLICT_LEVEL = 0.001
_PRIORS = setting("priors")


def prior_conflict(spec: Specification) -> Finding:
    return warning(
        "prior_conflict",
        f"The rows contradict what was assumed of {listed(spec.priors)}, so the fit is a "
        "compromise that neither supports. Check the units in " + _PRIORS + ", or widen them.",
    )


def check_priors(agreement: Array, context: CheckContext) -> Iterator[Flag]:
    """Flag priors that the rows contradict, and a second mode that is about as high.

    `agreement` has each group's p-value for the first.
    """
    yield from flag_significant(agreement, CONFLICT_LEVEL, prior_conflict(context.spec))
    others = context.search_result.fits.others[:, 0]

    def describe(group: int) -> Finding:
        pairs = zip(context.spec.curve.parameters, others[group], strict=True)
        values = listed((f"{name} = {number(value, 4)}" for name, value in pairs), quote=False)
        return warning(
            "two_modes",
            f"The posterior has another mode that is about as high, at {values}. The errors and "
            "the draws are for this one. Narrow " + _PRIORS + " to say which is meant.",
        )

    yield from flag_groups(~np.isnan(others[:, 0]), describe)
