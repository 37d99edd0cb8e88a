"""Stiff systems, whose values and sensitivities are known in closed form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfit.formula.curves.batch import Batch
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.problem.specify import specify
from steadfit.formula.settings import FormulaSettings

T = np.linspace(0.5, 10, 20)
# A tiny weight lets a closed form name the rate equation's parameters, and in the same order.
CASES = {
    "forced by the time": (
        "dy/dt = k*(sin(w*t) - y) + w*cos(w*t); y(0) = 0",
        "y = 1e-300*k + sin(w*t)",
        [1e7, 1.3],
    ),
    "forced by an input": (
        "dy/dt = k*(a*u^2 - y); y(0) = 0",
        "y = (2/k^2 - 2*u/k + u^2)*a",
        [1e4, 0.7],
    ),
    "nonlinear": (
        "dx/dt = k*(y^2 - x) - 2*a*y^3; dy/dt = -a*x; y(0) = b; x(0) = b^2",
        "y = 1e-300*k + 1/(a*t + 1/b)",
        [1e8, 0.4, 2],
    ),
    "at rest": ("dy/dt = k*(a - y); y(0) = 1", "y = exp(-k*t)*(1 - a) + a", [35, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_sensitivities_match_a_closed_form(case):
    *texts, values = CASES[case]
    table = pd.DataFrame({"t": T, "u": T, "y": 0.0})
    found = []
    for text in texts:
        equation = parse_equation(text, table).with_anchors(table)
        curve = specify(equation, "y", FormulaSettings()).curve
        rows = Batch.at(table[list(curve.columns)].to_numpy().T)
        found.append(curve.derivatives(np.array([values]), rows)[:, 1:] * np.c_[[1, *values]])
    # A state at rest shows no error, so only the limit of stability keeps its steps short.
    assert_allclose(*found, atol=(1e-3 if case == "at rest" else 1e-6) * np.abs(found[1]).max())
