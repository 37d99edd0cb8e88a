import ctypes
import math
import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfit import FitWarning, FormulaRegressor, SteadfitError
from steadfit.formula.export import WRITERS, Program
from steadfit.formula.language.parsing import FUNCTIONS
from steadfit.formula.language.statements import quote_name

X = np.linspace(0, 0.9, 19)
ARGUMENTS = {1: "x*0.5 + 0.3", 2: "x + 0.1, 0.5", 3: "x < 0.4, x, 2"}
EVERY_FUNCTION = " + ".join(
    f"{name}({'x + 1' if 'acosh' in name or 'arccosh' in name else ARGUMENTS[function.least]})"
    for name, function in FUNCTIONS.items()
    if not re.fullmatch(r"bessel.*|[jik][01]|l?gamma(ln)?|erfcx|lambertw|convolve", name)
)
FORMULAS = [
    f"y = a*({EVERY_FUNCTION})",
    "y = -x^2*a - (b - x)/(2/(1 + x)) + 2^-x - (x - (a - 1))^3 + 1/3*(x >= 0.5) + (-2)^2*x^2^1.5",
    "log(y) = a + b*x",
    "y/(9 - y) = a*x + b",
    "y = hill(x)",
    "y = a/(1 + (b/x)^1.5) + 1",
    "y = voigt(x, h, 0, s, 0.1) + c",
]
NAMES = [
    *["lambda", "np", "float", "int", "exp", "NAN", "t1", "group", "predict", "1st", "温度", "µ"],
    *["a b", "a_b", "_", "*/ x /*", "??/", 'q"\\', "two\nlines", "'''", "a_"],
]


@pytest.fixture
def table():
    return pd.DataFrame({"x": X, "y": 1 + 4 * X**2 / (0.1 + X**2) + np.cos(40 * X) / 50})


def run_python(model):
    scope = {}
    exec(WRITERS["python"](Program.of(model)), scope)
    return scope["predict"]


def run_c(model, folder):
    (folder / "fit.c").write_text(WRITERS["c"](Program.of(model)), encoding="ascii")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "fit.c", "-o", "fit.so", "-lm"], cwd=folder, check=True)
    predict = ctypes.CDLL(str(folder / "fit.so")).predict
    predict.restype = ctypes.c_double
    return lambda *row: predict(*(v if type(v) is int else ctypes.c_double(v) for v in row))


class Sheet:
    """Excel's grammar: a minus sign binds tighter than ^, which groups from the left."""

    LEVELS = (("=", "<", "<=", ">"), ("+", "-"), ("*", "/"), ("^",))

    def __init__(self, formula, cells):
        self.tokens = re.findall(r"[\d.]+(?:e[-+]\d+)?|\w+|<=|.", formula.strip()[1:])[::-1]
        self.cells = cells
        self.value = self.operation(0)
        assert not self.tokens

    def operation(self, level):
        """Return the value as a function, since IF computes only the branch that it takes."""
        if level == len(self.LEVELS):
            return self.operand()
        left = self.operation(level + 1)
        while self.tokens and self.tokens[-1] in self.LEVELS[level]:
            symbol = self.tokens.pop()
            apply = eval(f"lambda a, b: a {({'^': '**', '=': '=='}).get(symbol, symbol)} b")
            left = self.call(apply, [left, self.operation(level + 1)])
        return left

    def operand(self):
        token = self.tokens.pop()
        if token == "-":
            return self.call(lambda a: -a, [self.operand()])
        if token[0].isdigit() or token in self.cells:
            return lambda: float(self.cells.get(token, token))
        if token != "(":
            self.tokens.pop()
        args = [self.operation(0)]
        while self.tokens.pop() == ",":
            args.append(self.operation(0))
        if token == "IF":
            return lambda: args[1]() if args[0]() else args[2]()
        own = {"(": float, "LN": math.log, "ABS": abs, "SIGN": np.sign, "MIN": min, "MAX": max}
        own["ATAN2"] = lambda x, y: math.atan2(y, x)
        return self.call(own.get(token) or getattr(math, token.lower()), args)

    @staticmethod
    def call(function, args):
        return lambda: function(*(arg() for arg in args))


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda text: text[:24])
def test_exports_reproduce_predict(single, table, tmp_path, formula):
    fit = single(formula, table)
    expected = fit.predict(table)
    assert np.isfinite(expected).all()
    assert_allclose(run_python(fit)(X), expected, rtol=1e-12)
    assert_allclose(list(map(run_c(fit, tmp_path), X)), expected, rtol=1e-12)
    if "voigt" in formula:
        with pytest.raises(SteadfitError, match="Excel has no Voigt"):
            WRITERS["excel"](Program.of(fit))
    else:
        text = WRITERS["excel"](Program.of(fit))
        assert_allclose([Sheet(text, {"A2": x}).value() for x in X], expected, rtol=1e-12)


def test_columns_may_be_called_anything(single, rng, tmp_path):
    table = pd.DataFrame(rng.normal(size=(60, len(NAMES))), columns=NAMES)
    table["y"] = 50 + table.sum(axis=1) + rng.normal(size=60)
    terms = (f"k{i}*exp(sin({quote_name(name)}))" for i, name in enumerate(NAMES))
    fit = single(f"y = def + {' + '.join(terms)}", table)
    rows, expected = table[NAMES].to_numpy(), fit.predict(table)
    assert_allclose(run_python(fit)(*rows.T), expected, rtol=1e-12)
    in_c = run_c(fit, tmp_path)
    assert_allclose([in_c(*row) for row in rows], expected, rtol=1e-12)


def test_groups_are_exported_with_their_keys(plate, grouped, tmp_path):
    keys = ["=1+1", "*/\t'", "empty"]
    table = plate([0.3, 3, 1]).assign(sample=np.repeat(keys, 30)).iloc[:61]
    fits = grouped("value = hill(dose)", table, "sample", fixed={"bottom": 5})
    with pytest.warns(FitWarning, match="no_curve"):
        expected = fits.predict(pd.DataFrame({"sample": keys, "dose": 2.0}))
    assert_allclose([run_python(fits)(key, 2.0) for key in keys], expected, rtol=1e-12)
    in_c = run_c(fits, tmp_path)
    assert_allclose([in_c(group, 2.0) for group in range(3)], expected, rtol=1e-12)
    rows = [line.split("\t") for line in WRITERS["excel"](Program.of(fits)).splitlines()]
    assert rows[0] == ["sample", "dose", "value"]
    assert rows[1][0] == "'=1+1"
    assert Sheet(rows[2][2], {"B3": 2.0}).value() == pytest.approx(expected[1], rel=1e-12)
    assert rows[3][2] == "=NA()"


@pytest.mark.parametrize(
    "term", ["min(x, 1)", "sign(x)", "(x < 0.5)", "where(x > 0.3, 1, 2)", "max(sqrt(x), 0.5)"]
)
def test_what_is_not_a_number_stays_so(term, table, single, tmp_path):
    model = single(f"y = a*{term} + b", table)
    x = np.array([np.nan, -1.0, 0.7])
    with pytest.warns(FitWarning):
        expected = model.predict(pd.DataFrame({"x": x}))
    assert np.isnan(expected[0])
    in_c = run_c(model, tmp_path)
    assert_allclose(run_python(model)(x), expected)
    assert_allclose([in_c(value) for value in x], expected)


def test_special_functions_go_to_python_and_are_refused_where_they_are_lacking(single, table):
    calls = ["gamma", "lgamma", "erfcx", "lambertw", "j0", "j1", "i0", "i1", "k0", "k1"]
    fit = single(f"y = a*({' + '.join(f'{name}(x + 1)' for name in calls)})", table)
    assert_allclose(run_python(fit)(X), fit.predict(table), rtol=1e-12)
    with pytest.raises(SteadfitError, match="C has no function erfcx") as caught:
        WRITERS["c"](Program.of(fit))
    assert caught.value.settings == {"to": "python"}


def test_each_language_gives_a_level_its_own_curve(table, tmp_path):
    rows = pd.concat([table.assign(drug="a b", y=2 * table["y"]), table.assign(drug='"c"')])
    model = FormulaRegressor("y = hill(x, low, top[drug], ec50, 2)").fit(rows)
    assert model.used_columns == ["x", "drug"]
    new = pd.DataFrame({"drug": ['"c"', "a b"], "x": [0.5, 0.0]})
    assert_allclose(run_python(model)(new["x"], new["drug"]), expected := model.predict(new))
    in_c = run_c(model, tmp_path)
    assert_allclose([in_c(0.5, 1.0), in_c(0.0, 0.0), in_c(0.5, 2.0)], [*expected, np.nan])
    text = WRITERS["excel"](Program.of(model))
    for (level, x), value in zip(new.to_numpy(), expected, strict=True):
        own = text.replace('EXACT(B2,"a b")', f"B2={int(level == 'a b')}")
        own = own.replace('EXACT(B2,"""c""")', f"B2={int(level != 'a b')}").replace("NA()", "0")
        assert Sheet(own, {"A2": x, "B2": 1}).value() == pytest.approx(value)
