import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor, fit_groups
from steadfit.core.findings import quietly

X = np.linspace(0, 10, 150)
DECAY = 5 * np.exp(-0.6 * X)


def peak(centre):
    return np.exp(-0.5 * ((X - centre) / 0.5) ** 2)


def table_of(y):
    return pd.DataFrame({"x": X, "y": y + np.random.default_rng(0).normal(0, 0.02, len(X))})


def fitted(text, table, **settings):
    with quietly():
        return FormulaRegressor(text, **settings).fit(table)


def advice(fit):
    return next(one.message for one in fit.findings_ if one.code == "residual_pattern")


@pytest.mark.parametrize(
    ("text", "y", "what"),
    [
        ("y = a*exp(-k*x)", DECAY + 0.7, "an offset"),
        ("y = a + b*x", 1 + X + 0.05 * X**2, "a square"),
        ("y = c + a*exp(-k*x)", DECAY + 4 * np.exp(-4 * X), "one more term of the same kind"),
        ("y = gaussian(x)", peak(3) + 0.6 * peak(7), "one more term of the same kind"),
        ("y = a + b*x", X + 0.3 * np.sin(4 * X + 1), "a wave"),
        ("y = a*exp(-k*x)", DECAY + 0.5 * peak(6), "a peak"),
    ],
)
def test_the_quoted_formula_fits_with_no_start_and_clears_the_finding(text, y, what):
    table = table_of(y)
    message = advice(fitted(text, table))
    assert f"With {what}, the pattern goes: {text} + " in message
    better = fitted(message.rpartition("goes: ")[2], table)
    assert [one.code for one in better.findings_ if one.severity == "warning"] == []


def test_a_fixed_parameter_stays_fixed_in_the_remedy():
    table = table_of(DECAY + 0.7)
    fit = fitted("y = c + a*exp(-k*x)", table, fixed={"c": 0})
    assert advice(fit).endswith("goes: y = c + a*exp(-k*x) + offset")


def test_a_pattern_that_no_addition_removes_is_given_no_formula():
    table = table_of(np.random.default_rng(1).normal(size=len(X)).cumsum().cumsum())
    assert "goes:" not in advice(fitted("y = a + b*x", table))


def test_a_remedy_keeps_the_findings_data():
    (finding,) = fitted("y = a*exp(-k*x)", table_of(DECAY + 0.7)).findings_
    assert "goes:" in finding.message
    assert finding.columns == ("x",) and "report" in finding.settings


def test_the_first_group_with_a_pattern_gets_the_remedy_that_it_would_alone():
    tables = {"sound": table_of(DECAY), "raised": table_of(DECAY + 0.7)}
    with quietly():
        groups = fit_groups("y = a*exp(-k*x)", tables, "run")
    alone = advice(fitted("y = a*exp(-k*x)", tables["raised"]))
    assert "goes:" in alone and advice(groups) == f"Group 'raised': {alone}"


def test_a_pattern_that_comes_from_sharing_is_given_no_longer_formula():
    tables = {"slow": table_of(DECAY), "fast": table_of(5 * np.exp(-1.2 * X))}
    with quietly():
        assert "goes:" not in advice(fit_groups("y = a*exp(-k*x)", tables, "run", shared=["k"]))
