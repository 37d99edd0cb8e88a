"""A parameter that one row holds where the formula is about to stop being defined.

Next to the end of a root or a logarithm the slope is all but infinite, so that row alone sets the
parameter, and its error comes out absurdly small.
"""

from collections.abc import Iterator

import numpy as np

from steadfit.core.findings import warning
from steadfit.core.messages import WHERE
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag, flag_groups
from steadfit.formula.curves.curve import Curve, cached_per_curve
from steadfit.formula.inference.uncertainty import Uncertainty
from steadfit.formula.language.expression import Node
from steadfit.formula.solvers.residuals import Residuals

_RESTRICTED = ("sqrt", "log", "log10", "log2", "log1p", "asin", "acos", "acosh", "atanh")


def parameters_at_domain_edge(residuals: Residuals, uncertainty: Uncertainty) -> Array:
    """Return the parameters (groups, p) that leave a few rows undefined within a standard error."""
    curve, batch, params = residuals.problem.curve, residuals.problem.batch, residuals.params
    found = np.zeros(params.shape, bool)
    for index in _may_reach_an_edge(curve).nonzero()[0]:
        for side in (-1, 1):
            moved = params.copy()
            moved[:, index] += side * np.nan_to_num(uncertainty.stderr[:, index], posinf=0)
            moved = np.clip(moved, curve.lower, curve.upper)
            undefined = batch.group_sum(np.isnan(residuals.moved(moved).trial.fitted))
            found[:, index] |= (undefined > 0) & (undefined <= batch.sizes // 4 + 1)
    return found


@cached_per_curve
def _may_reach_an_edge(curve: Curve) -> Array:
    """Return the parameters (p,) that occur inside a function of restricted domain."""
    if curve.has_history:
        return curve.among(())  # A solution that ends does so for all later rows, not for a few.
    if not curve.nodes:
        return ~curve.linear
    inner = [node.args[0] for node in curve.nodes if node.op in _RESTRICTED or _is_root(node)]
    return curve.among([name for node in inner if node.varies for name in node.parameters])


def _is_root(node: Node) -> bool:
    return node.op == "pow" and not (node.args[1].op == "constant" and node.args[1].value % 1 == 0)


def check_domain_edge(context: CheckContext) -> Iterator[Flag]:
    if np.count_nonzero(context.at_edge):
        names = context.list_parameters(context.at_edge)
        message = (
            f"A row holds {names} at the edge of the formula's domain: a little further, a root or "
            "logarithm is not defined there. That row, not the data, sets the value, and its error "
            "is unknown. If the curve is zero beyond the edge, write max(..., 0) under the root. "
            "Otherwise leave the row out (" + WHERE + ")."
        )
        yield from flag_groups(np.any(context.at_edge, axis=1), warning("domain_edge", message))
