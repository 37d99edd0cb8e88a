"""Which parameters are rate constants, and their bound at zero."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, walk
from steadfit.formula.language.processes import is_internal
from steadfit.formula.language.symmetry import PERIODIC
from steadfit.formula.specification import Specification


def unbounded_rates(spec: Specification) -> Array:
    """Return a mask (p,) of the rate constants to which the user gave no start and no bound."""
    settings, curve = spec.settings, spec.curve
    if not (spec.equation.rates and settings.search) or spec.eliminated or settings.descends:
        return curve.among(())
    named = curve.among([*(settings.start or ()), *(settings.bounds or ())]) | curve.given
    return _rate_constants(spec) & ~named & np.isinf(curve.lower) & np.isinf(curve.upper)


def positive_rates(spec: Specification, params: Array) -> Array:
    """Return the rate constants (groups, p) that a profile must keep at zero or above.

    Below zero lie solutions that explode, which mean nothing and are slow to integrate. A fit that
    has a negative rate constant shows that the signs are free, so none of its own is marked.
    """
    rates = unbounded_rates(spec)
    return rates & ~(rates & (params < 0)).any(axis=1, keepdims=True)


def bounded_specifications(
    spec: Specification, nonnegative: Array
) -> Iterator[tuple[Specification, Array]]:
    """Yield a specification for each distinct row of the mask `nonnegative` (groups, p).

    Each has the marked parameters bounded at zero, and comes with the groups that have that row.
    """
    for rates in np.unique(nonnegative, axis=0):
        members = np.flatnonzero((nonnegative == rates).all(axis=1))
        yield bound_at_zero(spec, rates) if rates.any() else spec, members


def bound_at_zero(spec: Specification, rates: Array) -> Specification:
    curve = copy(spec.curve)
    curve.lower = np.where(rates, 0.0, curve.lower)
    responses = tuple(bound_at_zero(one, rates) for one in spec.responses)
    return replace(spec, curve=curve, responses=responses)


def _rate_constants(spec: Specification) -> Array:
    """Return a mask (p,) of the rate constants: the parameters that multiply a state variable.

    An offset, such as `room` in dT/dt = −k·(T − room), does not count. Nor does the effect of a
    covariate in a population, such as b in CL·weight^b.
    """
    assert spec.equation.rates is not None
    rates, names, levels = spec.equation.rates.rates, spec.curve.parameters, set[str]()
    for node in walk(rates):
        if node.op in PERIODIC or node.op in ("exp", "lt", "le"):
            levels |= node.parameters
        elif node.varies and (node.op in ("add", "sub") or _is_of_covariates(spec, node)):
            levels.update(*(arg.parameters for arg in node.args if not arg.varies))
    slopes = zip(*(gradient(rate, names) for rate in rates), strict=True)
    multiplies_a_state = np.array([any(map(is_internal, walk(own))) for own in slopes], bool)
    return multiplies_a_state & ~spec.curve.among(levels)


def _is_of_covariates(spec: Specification, node: Node) -> bool:
    return bool(spec.settings.random) and not any(map(is_internal, walk([node])))
