"""Printing an expression as Python, C or an Excel formula."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import join, setting
from steadfit.formula.language.expression import NUMPY, SPECIAL, Node, walk

# These are the levels of precedence. A negative number binds least, because Excel reads
# -x^2 as (-x)^2.
_NEGATIVE, _SUM, _PRODUCT, _POWER, _ATOM = range(5)
_INFIX = {
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
}
_LONGEST_FRAGMENT = 70  # Longer code goes into a temporary, if the language has variables.


@dataclass(frozen=True)
class Language:
    name: str
    #: The code template of each operation other than +, −, × and /.
    calls: Mapping[str, str]
    infinity: str
    nan: str
    #: The operator for a power, if there is one.
    power: str | None = None
    has_variables: bool = True

    def number(self, value: float) -> str:
        if math.isinf(value):
            return ("-" if value < 0 else "") + self.infinity
        return self.nan if math.isnan(value) else repr(float(value))

    def print_expression(self, root: Node, names: Mapping[Node, str]) -> tuple[dict[str, str], str]:
        """Generate code for `root`: temporaries t1, t2... by name, and the final expression.

        `names` gives each leaf's code. Common or long subexpressions become the temporaries.
        """
        nodes = walk([root])
        uses = Counter(arg for node in nodes for arg in node.args)
        repeated = {
            arg for n in nodes if self.calls.get(n.op, "").count("{0}") > 1 for arg in n.args
        }
        steps: dict[str, str] = {}
        fragments: dict[Node, tuple[str, int]] = {}
        for node in nodes:
            if node.op == "constant":
                code = self.number(node.value)
                fragments[node] = code, _NEGATIVE if code.startswith("-") else _ATOM
            elif not node.args:
                fragments[node] = names[node], _ATOM
            else:
                args = [fragments[arg] for arg in node.args]
                code, _ = fragments[node] = self._operation(node.op, args)
                apart = uses[node] > 1 or node in repeated or len(code) > _LONGEST_FRAGMENT
                if self.has_variables and apart and node is not root:
                    steps[step := f"t{len(steps) + 1}"] = code
                    fragments[node] = step, _ATOM
                elif not self.has_variables and len(code) > EXCEL_LENGTH:
                    raise SteadfitError(
                        f"Written out, the formula exceeds the {EXCEL_LENGTH:,} characters that a "
                        "cell holds. " + export_advice("python", "c") + "."
                    )
        return steps, fragments[root][0]

    def _operation(self, op: str, args: list[tuple[str, int]]) -> tuple[str, int]:
        if op in _INFIX:
            symbol, level = _INFIX[op]
            return _parenthesise(args[0], level) + symbol + _parenthesise(args[1], level + 1), level
        if op == "neg":
            return "-" + _parenthesise(args[0], _ATOM), _NEGATIVE
        if op == "pow" and self.power:
            return self.power.join(_parenthesise(arg, _ATOM) for arg in args), _POWER
        if op not in self.calls:
            name = "Voigt profile" if op.startswith("faddeeva") else f"function {op}"
            formats = ["python", "c"] if op in C.calls else ["python"]
            raise SteadfitError(f"{self.name} has no {name}. " + export_advice(*formats) + ".")
        return self.calls[op].format(*(code for code, _ in args)), _ATOM


def export_advice(*formats: str) -> str:
    return "Export it with " + join(" or ", (setting("to", name) for name in formats))


def _parenthesise(fragment: tuple[str, int], level: int) -> str:
    code, own = fragment
    return code if own >= level else f"({code})"


EXCEL_LENGTH = 8000  # Excel's limit is 8,192, and this leaves room for a test around the formula.

PYTHON = Language(
    "Python",
    {
        **{op: f"np.{name}({{0}})" for op, name in NUMPY.items()},
        "atan2": "np.arctan2({0}, {1})",
        "erf": "special.erf({0})",
        "erfc": "special.erfc({0})",
        **{op: f"special.{name}({{0}})" for op, name in SPECIAL.items()},
        "lambertw": "np.where({0} >= -np.exp(-1), special.lambertw({0}).real, np.nan)",
        "min": "np.minimum({0}, {1})",
        "max": "np.maximum({0}, {1})",
        "lt": "np.where({0} < {1}, 1.0, 0.0)",
        "le": "np.where({0} <= {1}, 1.0, 0.0)",
        "where": "np.where({0} > 0, {1}, {2})",
        "faddeeva_re": "special.wofz({0} + 1j*np.abs({1})).real",
    },
    infinity="np.inf",
    nan="np.nan",
    power="**",
)

C = Language(
    "C",
    {
        **{op: f"{op}({{0}})" for op in [*NUMPY, "erf", "erfc", "lgamma"]},
        "abs": "fabs({0})",
        "gamma": "tgamma({0})",
        "sign": "({0} > 0.0 ? 1.0 : {0} < 0.0 ? -1.0 : {0})",
        "pow": "pow({0}, {1})",
        "atan2": "atan2({0}, {1})",
        "min": "(isunordered({0}, {1}) ? NAN : fmin({0}, {1}))",
        "max": "(isunordered({0}, {1}) ? NAN : fmax({0}, {1}))",
        "lt": "({0} < {1} ? 1.0 : 0.0)",
        "le": "({0} <= {1} ? 1.0 : 0.0)",
        "where": "({0} > 0.0 ? {1} : {2})",
        "faddeeva_re": "faddeeva_re({0}, {1})",
    },
    infinity="INFINITY",
    nan="NAN",
)

EXCEL = Language(
    "Excel",
    {
        **{op: f"{op.upper()}({{0}})" for op in [*NUMPY, "erf", "erfc", "gamma"]},
        "lgamma": "GAMMALN({0})",
        **{f"{k}{n}": f"BESSEL{k.upper()}({{0}},{n})" for k in "jik" for n in "01"},
        "log": "LN({0})",
        "log2": "LOG({0},2)",
        "log1p": "LN(1+({0}))",
        "expm1": "(EXP({0})-1)",
        "atan2": "ATAN2({1},{0})",
        "min": "MIN({0},{1})",
        "max": "MAX({0},{1})",
        "lt": "IF({0}<{1},1,0)",
        "le": "IF({0}<={1},1,0)",
        "where": "IF({0}>0,{1},{2})",
    },
    infinity="NA()",
    nan="NA()",
    power="^",
    has_variables=False,
)
