import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadfit import SteadfitError
from steadfit.core.syntax import parse


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ("y = -x^2*a", "y == -x ** 2.0 * a"),
        ("lambda × 温度 − 1e-3", "lambda * 温度 - 0.001"),
        ("`CO(GT)` + 007 + \u00b5", "CO(GT) + 7.0 + \u00b5"),
        ("a ≤ 1 AND b != 'x^=y'", "a <= 1.0 and b != 'x^=y'"),
    ],
)
def test_text_means_what_a_scientist_would_expect(text, python):
    assert ast.unparse(parse(text, "formula", ["and"]).tree) == python


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = 2x", r"\* is missing between '2' and 'x'"),
        ("y = a*(x", "never closed"),
        ("y = a*x +", r"missing after '\+'"),
        ("y = a * / x", "out of place"),
        ("x.__class__", "'.' is not allowed"),
        ("(" * 41 + "x" + ")" * 41, "limit of 40"),
        ("-" * 9000 + "x", "limit of 200"),
        ("x" + "+x" * 300, "limit of 200"),
        ("x" * 10_001, "limit is 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_or_an_excess_is_named(text, message):
    with pytest.raises(SteadfitError, match=message):
        parse(text, "formula")


@given(st.text(alphabet="xy1.e()[]+-*^=<,`' \n\\\x00é٣²", max_size=12))
def test_any_text_parses_into_its_own_names_or_is_refused(text):
    try:
        tree = parse(text, "formula").tree
    except SteadfitError:
        return
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assert all(name in text.replace("``", "`") for name in names)
