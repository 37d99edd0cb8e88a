"""A form's canonical form, text and fit are each compared with its plain value."""

import numpy as np
import pandas as pd
import pytest

from steadfit.core.compute.threads import threads
from steadfit.formula.discovery.catalogue import named_laws
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.fitting import Variables, fit_forms
from steadfit.formula.discovery.expressions.forms import FUNCTIONS, Factor, Free, Term, form_key
from steadfit.formula.discovery.expressions.forward_selection import ScoreTest
from steadfit.formula.discovery.expressions.library import Library
from steadfit.formula.discovery.expressions.printing import format_form, to_form
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.language.expression import evaluate

ROWS = pd.DataFrame(
    np.random.default_rng(0).uniform(1, 2, (40, 2)) * [3e3, 2e-2], columns=["a", "z z"]
)
VARIABLES = Variables(ROWS.to_numpy().T)


def random_form(rng, depth=2):
    def power():
        return Free(rng.normal()) if rng.random() < 0.2 else float(rng.choice([0, 1, -1, 2, 0.5]))

    def factor():
        name = str(rng.choice(["", "", "exp", *FUNCTIONS]))
        return Factor(name, random_form(rng, depth - 1), 1.0 if name == "exp" else power())

    return tuple(
        Term(
            rng.uniform(-0.2, 0.6),
            (power(), power()),
            tuple(factor() for _ in range(rng.integers(depth + 1))),
        )
        for _ in range(rng.integers(1, 3))
    )


def has_only_varying_factors(form):
    factors = [factor for term in form for factor in term.factors]
    return all(
        np.ptp(VARIABLES.value(f.inner)) and has_only_varying_factors(f.inner) for f in factors
    )


@np.errstate(all="ignore")
def test_the_canonical_form_and_the_text_keep_a_forms_values():
    rng, checked = np.random.default_rng(1), 0
    for form in (random_form(rng) for _ in range(300)):
        values = VARIABLES.value(form)
        if not (np.abs(values) < 1e6).all() or not has_only_varying_factors(form):
            continue
        canonical = VARIABLES.canonicalise(form)
        np.testing.assert_allclose(VARIABLES.value(canonical), values, rtol=1e-7)
        text, params = format_form(canonical, VARIABLES, list(ROWS), list(ROWS))
        equation = parse_equation(text, ROWS, "y")
        assert list(equation.parameters) == list(params)
        np.testing.assert_allclose(evaluate(equation.right, params, ROWS), values, rtol=1e-7)
        checked += 1
    assert checked > 100


def test_forms_that_are_equal_by_algebra_have_one_key():
    x, no_powers = (1.0, 0.0), (0.0, 0.0)
    saturating = Term(2, x, (Factor("", (Term(3, no_powers), Term(1, x)), -1.0),))
    reciprocal = Term(5, no_powers, (Factor("", (Term(1, (-1.0, 0.0)), Term(4, no_powers)), -1.0),))
    assert form_key(VARIABLES.canonicalise((saturating,))) == form_key(
        VARIABLES.canonicalise((reciprocal,))
    )


@pytest.mark.parametrize(
    ("x", "function", "power", "is_resolved"),
    [
        (np.arange(1, 20) * 3.0, "sin", 1.0, True),
        (np.arange(1, 20) * 3.3, "sin", 1.0, False),
        (np.arange(1, 20).repeat(9) * 3.3 + np.linspace(0, 0.01, 171), "sin", 1.0, False),
        (np.arange(1, 20) * 3.0, "cos", 2.0, False),
        (np.arange(1, 20) * 3.0, "tan", 1.0, False),
        (np.arange(1, 20) * 3.3, "tanh", 1.0, True),
        (np.arange(1, 20).repeat(2) * 30.0 + np.tile([0, 0.3], 19), "sin", 1.0, False),
        (np.r_[1:10, 500:510] * 1.0, "sin", 1.0, True),
    ],
)
def test_a_wave_needs_two_distinct_values_a_period(x, function, power, is_resolved):
    variables = Variables(x[None])
    wave = Factor(function, (Term(variables.scales[0], (1.0,)),), power)
    assert variables.resolves((Term(1, (0.0,), (wave,)),)) == is_resolved


def test_forms_that_share_a_skeleton_are_each_fitted_to_their_own_columns():
    target = Target.homoscedastic(np.random.default_rng(2).normal(size=len(ROWS)))
    forms = [(Term(1, (p, 0.0)), Term(1, (0.0, q))) for p, q in [(1.0, 2.0), (-1.0, 0.5)]]
    with threads(1) as pool:
        fits = fit_forms(forms, VARIABLES, target, pool, lambda: False)
    for form, fit in zip(forms, fits, strict=True):
        design = np.array([VARIABLES.monomial(term.powers) for term in form]).T
        assert fit.cost == pytest.approx(np.linalg.lstsq(design, target.y)[1][0])


def test_a_score_tests_gain_is_that_of_the_larger_regression():
    target = Target.homoscedastic(np.random.default_rng(3).normal(size=len(ROWS)))
    basis_set, score_test = (
        Library(VARIABLES).monomials,
        ScoreTest((Term(1, (1.0, 0.0)),), VARIABLES, target),
    )
    with np.errstate(all="ignore"):
        left = score_test.statistics(score_test.sums[0].sensitivity, basis_set).remaining_cost()[0]
    for i in (0, 7, 30):
        design = np.array([VARIABLES.values[0], basis_set.values[i]]).T
        assert left[i] == pytest.approx(np.linalg.lstsq(design, target.y)[1][0])


def test_each_named_law_explains_just_its_own_parameters_and_reads_as_a_form():
    assert len(named_laws()) >= 60
    variables, read = Variables(np.linspace(0.2, 0.5, 9)[None]), 0
    for law in named_laws():
        node = law.curve.expression
        assert set(node.names("parameter")) == set(law.meanings), law.name
        values = dict(zip(law.meanings, np.linspace(0.6, 1.3, len(law.meanings)), strict=True))
        expected = evaluate(node, values, {"x": np.linspace(0.2, 0.5, 9)})
        if (form := to_form(node, values, variables, 0)) and np.isfinite(expected).all():
            np.testing.assert_allclose(variables.value(form), expected, err_msg=law.name)
            read += 1
    assert read >= 70
