"""The settings that name parameters, checked against the formula."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed, number, quoted
from steadfit.formula.curves.curve import Curve, TapeCurve
from steadfit.formula.curves.python_functions import FunctionCurve, Signature
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import constant, parameter, substitute
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.specification import KnownNoise, Specification, known_parameter


def specify(
    equation: Equation,
    observed: str,
    *,
    start: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    loss: Any = SQUARED.name,
    noise: KnownNoise | None = None,
    solver: Solver | None = None,
    derived: Any = None,
    signature: Signature | None = None,
) -> Specification:
    """Check the settings that name parameters. A Python function also gives its `signature`."""
    noise = noise or KnownNoise()
    chosen = noise.kind.loss(loss, equation.columns, noise.sigma is not None, noise.absolute)
    if not equation.parameters:
        raise SteadfitError(
            f"The formula {quoted(equation.text)} has no parameter to fit: each of its names is a "
            "column. Give a parameter a name that no column has."
        )
    starts = (signature.defaults if signature else {}) | _numbers(start, "start", equation)
    fixed = _numbers(fixed, "fixed", equation)
    limits = {
        name: _interval(name, pair) for name, pair in _by_name(bounds, "bounds", equation).items()
    }
    for name, value in (starts | fixed).items():
        low, high = limits.get(name, (-math.inf, math.inf))
        if not low <= value <= high:
            raise SteadfitError(
                f"{quoted(name)} is given as {number(value)}, which is outside its `bounds=` "
                f"of {number(low)} to {number(high)}."
            )
    fixed |= {name: low for name, (low, high) in limits.items() if low == high}
    free = [name for name in equation.parameters if name not in fixed]
    box = np.array([limits.get(name, (-math.inf, math.inf)) for name in free])
    first = np.array([starts.get(name, math.nan) for name in free], float)
    if equation.right is not None:
        right = substitute(equation.right, {parameter(n): constant(v) for n, v in fixed.items()})
        curve: Curve = TapeCurve(right, free, equation.columns, box)
    else:
        assert signature is not None
        curve = FunctionCurve(signature, fixed, box, first)
    spec = Specification(
        equation,
        curve,
        first,
        fixed,
        chosen,
        observed,
        noise,
        solver or Solver(),
        signature,
    )
    if derived is None:
        return spec
    if not isinstance(derived, Mapping):
        raise SteadfitError(
            "`derived=` must be a dict of expressions by name, such as {'half_life': 'log(2)*tau'}."
        )
    return replace(spec, derived={str(name): spec.quantity(text) for name, text in derived.items()})


def _by_name(setting: Any, word: str, equation: Equation) -> dict[str, Any]:
    source = f"`{word}=`"
    if setting is not None and not isinstance(setting, Mapping | pd.Series):
        raise SteadfitError(
            f"{source} must be a dict by parameter name, with keys from "
            f"{listed(equation.parameters)}."
        )
    pairs = () if setting is None else setting.items()
    return {known_parameter(name, equation, source): value for name, value in pairs}


def _numbers(setting: Any, word: str, equation: Equation) -> dict[str, float]:
    values = _by_name(setting, word, equation)
    for name, value in values.items():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise SteadfitError(
                f"`{word}=` must give {quoted(name)} a finite number, not {quoted(value)}."
            )
    return {name: float(value) for name, value in values.items()}


def _interval(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = pair
        low, high = (
            -math.inf if low is None else float(low),
            math.inf if high is None else float(high),
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low <= high and low < math.inf and high > -math.inf):
        raise SteadfitError(
            f"`bounds=` must give {quoted(name)} a lower and an upper bound, in that "
            f"order and with None for no bound, not {quoted(pair)}."
        )
    return low, high
