"""Parameters and expressions of them, as estimates with errors and intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.fitting import Fit
from steadfit.formula.inference.uncertainty import Quantity
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import Node, evaluate
from steadfit.formula.specification import Specification


def parameter_estimates(
    spec: Specification, fit: Fit, level: float, ends: Array | None = None
) -> dict[str, Quantity]:
    """Every parameter, in the formula's order. `ends` (p, 2) replaces the linear intervals."""
    stderr = fit.uncertainty.stderr
    if ends is None:
        with np.errstate(all="ignore"):
            ends = fit.params[:, None] + np.outer(stderr, [-1, 1]) * fit.uncertainty.quantile(level)
    rows = np.column_stack([fit.params, stderr, ends]).tolist()
    found = {name: Quantity(*row) for name, row in zip(spec.curve.parameters, rows, strict=True)}
    found |= {name: Quantity(value, 0.0, value, value) for name, value in spec.fixed.items()}
    return {name: found[name] for name in spec.equation.parameters}


def derived_quantities(spec: Specification, derived: Any) -> dict[str, Node]:
    """The `derived=` setting as expressions of the free parameters."""
    if derived is None:
        return {}
    if not isinstance(derived, Mapping):
        raise SteadfitError(
            "`derived=` must be a dict of expressions by name, such as {'half_life': 'log(2)*tau'}."
        )
    return {str(name): spec.quantity(text) for name, text in derived.items()}


def estimate(node: Node, spec: Specification, fit: Fit, level: float) -> Quantity:
    """An expression of the free parameters, with its error by the delta method."""
    names = spec.curve.parameters
    values = dict(zip(names, fit.params, strict=True))
    slopes = np.array([evaluate(slope, values, {}) for slope in gradient(node, names)], float)
    value = evaluate(node, values, {})
    if not np.isfinite(value):
        return Quantity(float(value), np.nan, np.nan, np.nan)
    return fit.uncertainty.quantity(value, slopes, level)
