import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor
from steadfit.core.findings import note, quietly
from steadfit.formula.fitting.remedies import with_remedy
from steadfit.formula.search.samples import Samples

X = np.linspace(0, 10, 150)
DECAY = 5 * np.exp(-0.6 * X)


def peak(centre):
    return np.exp(-0.5 * ((X - centre) / 0.5) ** 2)


def table_of(y):
    return pd.DataFrame({"x": X, "y": y + np.random.default_rng(0).normal(0, 0.02, len(X))})


def fitted(text, table, **settings):
    with quietly():
        return FormulaRegressor(text, **settings).fit(table)


def advice(fit, table, finding=None):
    """The pattern's message, which the estimator may already have given its remedy."""
    found = fit.fitted
    finding = finding or next(one for one in fit.findings_ if one.code == "residual_pattern")
    samples = Samples.of_batch(found.spec.prepare(table).batch(), found.spec.curve, 0)
    return with_remedy(finding, found.spec, samples, found.fits.params, 0).message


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
    message = advice(fitted(text, table), table)
    assert f"With {what}, the pattern goes: {text} + " in message
    better = fitted(message.rpartition("goes: ")[2], table)
    assert [one.code for one in better.findings_ if one.severity == "warning"] == []


def test_a_fixed_parameter_stays_fixed_in_the_remedy():
    table = table_of(DECAY + 0.7)
    fit = fitted("y = c + a*exp(-k*x)", table, fixed={"c": 0})
    assert advice(fit, table).endswith("goes: y = c + a*exp(-k*x) + offset")


def test_a_pattern_that_no_addition_removes_is_given_no_formula():
    table = table_of(np.random.default_rng(1).normal(size=len(X)).cumsum())
    assert "goes:" not in advice(fitted("y = a + b*x", table), table)


def test_another_finding_is_left_alone():
    table = table_of(DECAY + 0.7)
    assert (
        advice(fitted("y = a*exp(-k*x)", table), table, note("slight_pattern", "As it was."))
        == "As it was."
    )
