"""A rate constant is not negative, unless the data insists that it is."""

from copy import copy
from dataclasses import replace

import numpy as np

from steadfit.core.findings import Finding, note
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.inference.fits import Fits
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import walk
from steadfit.formula.language.processes import is_hidden
from steadfit.formula.language.symmetry import PERIODIC
from steadfit.formula.specification import Specification

_SURELY = 6  # In standard errors: a value so far below zero is not worth another fit.
_LEVEL = 0.95


def kept_positive(spec: Specification, fits: Fits) -> Specification | None:
    """With its rate constants bounded at zero, if one came out negative, perhaps by chance.

    One that a setting names is left as the user wants it.
    """
    if not (spec.equation.rates and spec.solver.search) or spec.ties or spec.solver.descends:
        return None
    told = spec.curve.among([*spec.asked["start"], *spec.asked["bounds"]]) | (
        spec.curve.upper < np.inf
    )
    values, stderr = fits.params[0], fits.uncertainty.stderr[0]
    chosen = (
        _rate_constants(spec) & ~told & np.isinf(spec.curve.lower) & (values > -_SURELY * stderr)
    )
    return _floored(spec, chosen) if (values[chosen] < 0).any() else None


def is_as_good(floored: Fits, free: Fits) -> bool:
    """By the likelihood ratio."""
    rise = floored.quality.deviance[0] - free.quality.deviance[0]
    return bool(rise <= free.uncertainty.quantile(_LEVEL)[0] ** 2)


def sign_note(spec: Specification, free: Fits) -> Finding:
    negative = np.flatnonzero(free.params[0] < spec.curve.lower)
    values = (f"{spec.curve.parameters[i]} = {number(free.params[0, i])}" for i in negative)
    return note(
        "kept_positive",
        f"Rate constants were kept at zero or above. A fit with {listed(values, quote=False)} is "
        "not significantly better. If that sign is possible, give it in `start=`.",
    )


def _rate_constants(spec: Specification) -> Array:
    """The parameters that multiply a state in a rate. A level, as in T − room, may be negative."""
    assert spec.equation.rates is not None
    rates, names, levels = spec.equation.rates.rates, spec.curve.parameters, set[str]()
    for node in walk(rates):
        if node.op in PERIODIC or node.op in ("exp", "lt", "le"):
            levels |= node.parameters
        elif node.op in ("add", "sub") and node.varies:
            levels.update(*(arg.parameters for arg in node.args if not arg.varies))
    slopes = zip(*(gradient(rate, names) for rate in rates), strict=True)
    return np.array([any(map(is_hidden, walk(own))) for own in slopes], bool) & ~spec.curve.among(
        levels
    )


def _floored(spec: Specification, chosen: Array) -> Specification:
    curve = copy(spec.curve)
    curve.lower = np.where(chosen, 0.0, curve.lower)
    bounds = spec.asked["bounds"] | {name: [0.0, np.inf] for name in curve.named(chosen)}
    responses = tuple(_floored(one, chosen) for one in spec.responses)
    return replace(spec, curve=curve, responses=responses, asked={**spec.asked, "bounds": bounds})
