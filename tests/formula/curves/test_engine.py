"""The interpreter against NumPy, and the derivatives against SymPy."""

import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import TapeCurve
from steadfit.formula.curves.interpreter.instructions import Op
from steadfit.formula.curves.systems import SystemCurve
from steadfit.formula.curves.tape import record
from steadfit.formula.language.expression import (
    OPERATIONS,
    apply,
    column,
    evaluate,
    linear_parameters,
    parameter,
)
from steadfit.formula.language.parsing import parse_expression
from steadfit.formula.language.processes import ImplicitRoot, internal_column
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import LeastSquares

BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "atan2",
    "min",
    "max",
    "lt",
    "le",
    "faddeeva_re",
    "faddeeva_im",
]


def read(text):
    return parse_expression(text, "formula", lambda n, _: (column if n in "xz" else parameter)(n))


def curve_of(node, bounds=None):
    names = node.names("parameter")
    return TapeCurve(node, names, node.names("column"), bounds or [(-np.inf, np.inf)] * len(names))


@pytest.mark.parametrize("op", sorted(OPERATIONS.keys() - {"chain"}))
def test_each_operation_agrees_with_numpy(op, rng):
    awkward = [0, 1, -1, 2, -2, 3, 1e-300, 700, -700, 800, -800, 1e6, np.nan]
    x = np.r_[rng.normal(size=300) * 3, rng.normal(size=50) * 200, np.repeat(awkward, len(awkward))]
    z = np.r_[rng.normal(size=350) * 3, np.tile(awkward, len(awkward))]
    x, z = (values[~np.isnan(x + z)] if op == "pow" else values for values in (x, z))
    arity = 3 if op == "where" else 2 if op in BINARY else 1
    node = apply(op, *[column("x"), column("z"), column("x") + 1][:arity])
    found = TapeCurve(node, [], ["x", "z"], []).values([], Batch.at(np.array([x, z])))
    floor = 1e-15 if op.startswith("faddeeva") else 1e-300
    np.testing.assert_allclose(found, evaluate(node, {}, {"x": x, "z": z}), 3e-13, floor)


@pytest.mark.parametrize("op", sorted(OPERATIONS.keys() - {"chain"}))
def test_each_operation_on_one_row_agrees_with_numpy(op):
    """A root finder runs the other interpreter, and the root of y = f(x, z) is f itself."""
    arity = 3 if op == "where" else 2 if op in BINARY else 1
    node, y = apply(op, *[column("x"), column("z"), column("x") + 1][:arity]), internal_column("y")
    curve = SystemCurve([y], [ImplicitRoot("y", y, node)], None, [], ["x", "z"], [])
    x, z = np.array([[0.3, 0.8, 1.7, -0.2], [0.6, 0.1, 2.0, 3.0]])
    expected = evaluate(node, {}, {"x": x, "z": z})
    expected = np.where(np.isfinite(expected), expected, np.nan)
    np.testing.assert_allclose(curve.values([], Batch.at(np.array([x, z]))), expected, 1e-12, 1e-15)


@pytest.mark.parametrize(
    "text",
    ["(x - a)*z*b + x*z", "x*z + (z - x)*(z - x)*x", "a*b*x + a*b + z*(a - b)", "x*x + -(z*z)"],
)
@pytest.mark.parametrize("n_rows", [1, 17, 128, 333])
def test_fused_instructions_round_as_the_separate_ones_do(text, n_rows, rng):
    node, values = read(text), {"a": 0.3, "b": -1.7}
    x, z = rng.normal(size=(2, n_rows))
    z[::2] = x[::2]
    curve = TapeCurve(node, ["a", "b"], ["x", "z"], [(-np.inf, np.inf)] * 2)
    found = curve.values([[*values.values()]], Batch.at(np.array([x, z])))
    np.testing.assert_array_equal(found, evaluate(node, values, {"x": x, "z": z}))
    assert any("_" in Op(op).name for op in record([node], "ab", [*map(column, "xz")]).code[:, 0])


@pytest.mark.parametrize("size", range(1, 9))
@pytest.mark.parametrize("n_rows", [1, 6, 128, 131, 400])
def test_the_sums_are_the_products_of_the_jacobian(size, n_rows, rng):
    curve = curve_of(read(" + ".join(f"exp(k{i}*x + {i}/7)" for i in range(size))))
    problem = LeastSquares(curve, Batch.of(rng.random((1, n_rows)), rng.random(n_rows)))
    for params in rng.normal(size=(2, 1, size)):  # The second call finds the constants in place.
        found, (values, *slopes) = problem.measure(params), problem.trial(params).derivatives
        np.testing.assert_allclose(found.curvature[0], np.inner(slopes, slopes), 1e-12)
        np.testing.assert_allclose(
            found.gradient[0], np.dot(slopes, problem.batch.y - values), 1e-11
        )


UNARY = [
    "exp",
    "log",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "atanh",
    "erf",
    "erfc",
]
FORMULAS = [
    *(f"a*{name}(b*x)" for name in UNARY),
    "acosh(1 + a*x + b)",
    "expm1(a*x) + log1p(b*x) + log10(a + x) + log2(b*x)",
    "atan2(a*x, b - x)",
    "x**a / (b**a + x**a) + a**x + 10**(b*x)",
    "(a*x)**3 - (b + x)**-2 + (a + x)**1.5",
    "abs(x - a) + min(a*x, b) + max(b*x, a/3)",
    "where(x < a, b*sqrt(a - x), a*b*log(1 + x - a))",
]


@pytest.mark.parametrize("text", FORMULAS)
def test_derivatives_agree_with_sympy(text):
    symbols = dict(zip("abx", sympy.symbols("a b x", positive=True), strict=True))
    exact = sympy.sympify(
        text,
        symbols
        | {
            "where": lambda test, then, otherwise: sympy.Piecewise((then, test), (otherwise, True)),
            "expm1": lambda u: sympy.exp(u) - 1,
            "log1p": lambda u: sympy.log(1 + u),
            "log10": lambda u: sympy.log(u, 10),
            "log2": lambda u: sympy.log(u, 2),
        },
    )
    values, x = {"a": 0.63, "b": 0.41}, np.array([0.11, 0.5, 0.93])
    curve = curve_of(read(text))
    found = curve.derivatives([values[name] for name in curve.parameters], Batch.at(x[None]))
    point = {symbols[name]: value for name, value in values.items()}
    for row, name in zip(found[1:], curve.parameters, strict=True):
        slope = exact.diff(symbols[name])
        expected = [float(slope.subs(point | {symbols["x"]: at})) for at in x]
        np.testing.assert_allclose(row, expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("op", ["faddeeva_re", "faddeeva_im"])
@pytest.mark.parametrize("width", [0.4, -0.4])
def test_faddeeva_derivatives_agree_with_differences(op, width):
    curve = curve_of(apply(op, column("x") - parameter("m"), parameter("g")))
    x, params = np.linspace(-4, 4, 9)[None], np.array([0.3, width])
    for row, step in zip(curve.derivatives(params, Batch.at(x))[1:], 1e-6 * np.eye(2), strict=True):
        difference = (
            curve.values(params + step, Batch.at(x)) - curve.values(params - step, Batch.at(x))
        ) / 2e-6
        np.testing.assert_allclose(row, difference, atol=1e-8)


@pytest.mark.parametrize("text", ["1/(1+(x/a)^b)", "1/(1+(a/x)^b)", "1/(1+exp(a*b*(x+900)))"])
def test_a_derivative_through_zero_times_infinity_is_zero(text):
    assert not curve_of(read(text)).derivatives([2.0, 1.5], Batch.at(np.zeros((1, 1))))[1:].any()


@pytest.mark.parametrize(
    ("text", "linear"),
    [
        ("a*exp(-x/t) + c", ("a", "c")),
        ("lo + (hi-lo)/(1+x/k)", ("lo", "hi")),
        ("a*b*x", ("a",)),
        ("a*x/(1+a)", ()),
        ("where(x < t, a, b*x)", ("a", "b")),
    ],
)
def test_linear_parameters(text, linear):
    assert linear_parameters(read(text)) == linear


@given(st.lists(st.integers(1, 300), min_size=1, max_size=4), st.booleans())
def test_sums_of_ragged_groups_agree_with_numpy(sizes, weighted):
    rng, edges = np.random.default_rng(0), np.cumsum([0, *sizes])
    x, y, w = rng.uniform(0.5, 2, (3, edges[-1]))
    curve = curve_of(read("exp(-k*x)*a + c + b*x^2 + d*x"))
    problem = LeastSquares(curve, Batch.of(x[None], y, w if weighted else None, edges))
    params = rng.uniform(1, 2, (len(sizes), 5))
    held = np.ones(5, bool)
    solved = problem.solve(params, np.arange(len(sizes)), held=held, curvature=True)
    for group, (k, a, c, b, d) in enumerate(params):
        rows = slice(*edges[group : group + 2])
        at, weight = x[rows], w[rows] if weighted else 1
        fall = np.exp(-k * at)
        jacobian = np.array([-a * at * fall, fall, at**0, at**2, at]) * weight
        residual = (y[rows] - a * fall - c - b * at**2 - d * at) * weight
        assert solved.cost[group] == pytest.approx(residual @ residual, rel=1e-12)
        np.testing.assert_allclose(solved.curvature[group], jacobian @ jacobian.T, rtol=1e-12)


@pytest.mark.parametrize("project", [False, True])
def test_one_bad_problem_spoils_no_other(project):
    x = np.linspace(1, 5, 20)
    problem = LeastSquares(
        curve_of(read("a*sqrt(x-c)")), Batch.of(x[None], 2 * np.sqrt(x - 0.5), None)
    )
    solved = problem.solve(np.array([[1, 0], [1, 3], [9, -2.0]]), np.zeros(3, int), project=project)
    assert list(solved.status == Status.INVALID) == [False, True, False]
    np.testing.assert_allclose(solved.params[[0, 2]], [[2, 0.5]] * 2, rtol=1e-9)


def test_a_long_sum_pickles():
    total = sum(parameter(f"b{i}") * column(f"x{i}") for i in range(500))
    assert pickle.loads(pickle.dumps(total)) is total
