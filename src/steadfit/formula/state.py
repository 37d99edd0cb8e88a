"""A formula's specification and fit as an archive's plain state, and back.

The formula is stored as its text and read again, so nothing in a file reaches compiled code that
the parser did not build.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.archive import State, checked_array
from steadfit.formula.fitting import Fit
from steadfit.formula.inference.goodness import Quality
from steadfit.formula.inference.uncertainty import Uncertainty
from steadfit.formula.language.equation import linear_equation, written_equation
from steadfit.formula.specification import Noise, Solver, Specification, specify


def specification_state(spec: Specification, formula: Any) -> State:
    """`formula` is the estimator's setting. The archive refuses a Python function."""
    curve = spec.curve
    free = zip(curve.parameters, curve.lower, curve.upper, strict=True)
    return {
        "formula": formula,
        "target": spec.equation.target,
        "columns": list(curve.columns),
        "parameters": list(spec.equation.parameters),
        "observed": spec.observed,
        "start": {
            n: v for n, v in zip(curve.parameters, spec.start, strict=True) if not np.isnan(v)
        },
        "bounds": {name: [low, high] for name, low, high in free},
        "fixed": dict(spec.fixed),
        "loss": spec.loss.name,
        "noise": asdict(spec.noise),
        "solver": asdict(spec.solver),
    }


def specification_from(state: State) -> Specification:
    target, columns = state["target"], state["columns"]
    if state["formula"] is None:
        equation = linear_equation(target, columns, "intercept" in state["parameters"])
    else:
        equation = written_equation(state["formula"], pd.DataFrame(columns=columns), target)
    if (list(equation.parameters), list(equation.columns)) != (state["parameters"], columns):
        raise ValueError("the formula does not match its parameters")
    settings = {name: state[name] for name in ("start", "bounds", "fixed", "loss")}
    noise, solver = Noise(**state["noise"]), Solver(**state["solver"])
    return specify(equation, state["observed"], **settings, noise=noise, solver=solver)


def fit_from(state: State, spec: Specification) -> Fit:
    """The inverse of `asdict`, with the arrays checked."""
    size, errors = len(spec.curve.parameters), state["uncertainty"]
    uncertainty = Uncertainty(
        checked_array(errors["root"], (size, None)),
        checked_array(errors["blind"], (size, None)),
        checked_array(errors["scale"], (size,)),
        checked_array(errors["held"], (size,), "b"),
        float(errors["variance"]),
        float(errors["dof"]),
    )
    params = checked_array(state["params"], (size,))
    ranges = checked_array(state["ranges"], (len(spec.curve.columns), 2))
    return Fit(params, uncertainty, Quality(**state["quality"]), ranges)
