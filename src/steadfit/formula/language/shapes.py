"""Named shapes, such as a Gaussian peak. shapes.toml lists the formula that each expands into."""

import ast
import math
import tomllib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from importlib.resources import files
from operator import add
from typing import Literal, NamedTuple

from steadfit.core.data.columns import unused_name
from steadfit.core.errors import SteadfitError
from steadfit.formula.language.expression import Node, apply, column, substitute
from steadfit.formula.language.parsing import Function, parse_expression
from steadfit.formula.language.treatments import Treatment, cells_of, specialise

MAX_DEGREE = 20
_WIDTHS = ("sigma", "gamma")  # A shape has the same curve for either sign of these.


class Shape(NamedTuple):
    """A named formula of the variable x and the `parameters`."""

    kind: Literal["peak", "sigmoid", "trend"]
    parameters: tuple[str, ...]
    formula: str
    description: str


_ENTRIES = tomllib.loads(files(__package__).joinpath("shapes.toml").read_text(encoding="utf-8"))
SHAPES = {
    name: Shape(entry["kind"], tuple(entry["parameters"]), entry["formula"], entry["description"])
    for name, entry in _ENTRIES.items()
}


@dataclass(frozen=True)
class ShapeCall:
    """One call of a shape in a formula."""

    name: str
    variable: Node
    arguments: tuple[Node, ...]

    @property
    def kind(self) -> str:
        return SHAPES[self.name].kind

    @property
    def widths(self) -> list[Node]:
        """Return the arguments that are widths, unless they differ from row to row."""
        named = zip(SHAPES[self.name].parameters, self.arguments, strict=False)
        return [node for name, node in named if name in _WIDTHS and not node.varies]

    @lru_cache(maxsize=64)  # noqa: B019
    def by_level(self, treatments: tuple[Treatment, ...]) -> dict[str, "ShapeCall"]:
        """Return the call at each level that its arguments depend on, by that level's suffix."""
        return {
            key: ShapeCall(
                self.name, self.variable, tuple(specialise(a, cell) for a in self.arguments)
            )
            for key, cell in cells_of(self.arguments, treatments).items()
        }

    @property
    def node(self) -> Node:
        return _expand(self.name, self.variable, *self.arguments)


def _voigt(x: Node, height: Node, centre: Node, sigma: Node, gamma: Node) -> Node:
    width = sigma * math.sqrt(2)
    profile = apply("faddeeva_re", (x - centre) / width, gamma / width)
    return height * profile / apply("faddeeva_re", 0, gamma / width)


def _emg(x: Node, area: Node, centre: Node, sigma: Node, tau: Node) -> Node:
    """Return the exponentially modified Gaussian, whose tail is on the left if tau is negative.

    The rising side and the tail use different formulas, since each overflows on the other side.
    """
    width = apply("abs", sigma)
    u, ratio = (x - centre) / width, width / tau
    z = (u - ratio) * (apply("sign", tau) * -math.sqrt(0.5))
    rising = apply("exp", -0.5 * u**2) * apply("erfcx", z)
    tail = apply("exp", 0.5 * ratio**2 - (x - centre) / tau) * apply("erfc", z)
    return area * (apply("where", z, rising, tail) / (2 * apply("abs", tau)))


def _polynomial(x: Node, *coefficients: Node) -> Node:
    first, *rest = coefficients
    return reduce(add, (c * x**power for power, c in enumerate(rest, 1)), first)


_BUILDERS: dict[str, Callable[..., Node]] = {
    "voigt": _voigt,
    "emg": _emg,
    "polynomial": _polynomial,
}


@lru_cache(maxsize=256)
def _expand(name: str, *args: Node) -> Node:
    if name in _BUILDERS:
        return _BUILDERS[name](*args)
    leaves = map(column, ("x", *SHAPES[name].parameters))
    text = _ENTRIES[name].get("evaluated", SHAPES[name].formula)
    template = parse_expression(text, "shape", lambda name, _: column(name))
    return substitute(template, dict(zip(leaves, args, strict=True)))


def shape_functions(calls: list[ShapeCall]) -> dict[str, Function]:
    """Return the shapes as functions for the parser, which append each call to `calls`."""

    def expand(name: str, variable: Node, *arguments: Node) -> Node:
        calls.append(ShapeCall(name, variable, arguments))
        return calls[-1].node

    counts = {name: 1 + len(shape.parameters) for name, shape in SHAPES.items()}
    functions = {name: Function(partial(expand, name), n, n) for name, n in counts.items()}
    return functions | {"polynomial": Function(partial(expand, "polynomial"), 2, math.inf)}


def name_parameters(trees: Sequence[ast.expr]) -> set[str]:
    """Add parameters to each call such as `gaussian(x)`, in place, and return their names.

    The names are those in shapes.toml, numbered from the left where several calls need the same
    name. A name that the formula already uses is avoided.
    """
    nodes = [list(ast.walk(tree)) for tree in trees]
    found = ([node for node in own if isinstance(node, ast.Call)] for own in nodes)
    calls = [call for own in found for call in sorted(own, key=lambda call: call.col_offset)]
    wanted = {call: names for call in calls if (names := _missing_parameters(call))}
    demand = Counter(name for names in wanted.values() for name in names)
    written = {node.id for own in nodes for node in own if isinstance(node, ast.Name)}
    new: set[str] = set()
    numbers: Counter[str] = Counter()
    for call, names in wanted.items():
        if any(demand[name] > 1 for name in names):
            kind = SHAPES[_callee(call)].kind if _callee(call) in SHAPES else _callee(call)
            numbers[kind] += 1
            names = tuple(numbered_name(name, numbers[kind]) for name in names)
        del call.args[1 if _callee(call) in SHAPES else 2 :]
        for name in names:
            new.add(free := unused_name(name, written | new))
            call.args.append(ast.Name(free))
    return new


def numbered_name(name: str, number: int) -> str:
    """Return the name with a number, as in `centre2`, or `ec50_2` if it ends in a digit."""
    return f"{name}{'_' if name[-1].isdigit() else ''}{number}"


def _callee(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else ""


def _missing_parameters(call: ast.Call) -> tuple[str, ...]:
    """Return the names of the parameters that a call leaves out."""
    name = _callee(call)
    if name not in SHAPES:
        return ("shift",) if name == "convolve" and len(call.args) == 2 else ()
    parameters = SHAPES[name].parameters
    match call.args:
        case [_]:
            return parameters
        case [_, ast.Constant(float(n))] if name == "polynomial" and n in range(MAX_DEGREE + 1):
            return tuple(f"c{power}" for power in range(int(n) + 1))
        case [_, _, _, *_] if name == "polynomial":
            return ()
        case [_, *given] if len(given) == len(parameters):
            return ()
    short = f"{name}(x, DEGREE) with a degree up to {MAX_DEGREE}" if name == "polynomial" else ""
    raise SteadfitError(
        f"Write the shape as {short or f'{name}(x)'}, or name all its parameters, as in "
        f"{name}(x, {', '.join(parameters)}). `steadfit shapes` lists the shapes."
    )
