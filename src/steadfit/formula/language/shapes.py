"""Named shapes, such as a Gaussian peak. Each expands into an ordinary expression."""

import ast
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Literal

from steadfit.core.data.columns import unused_name
from steadfit.core.errors import SteadfitError
from steadfit.formula.language.expression import Node, apply

MAX_DEGREE = 20


@dataclass(frozen=True)
class Shape:
    """`build` takes the variable and then the `parameters`. `written` is the same, as a formula."""

    kind: Literal["peak", "sigmoid", "trend"]
    parameters: tuple[str, ...]
    build: Callable[..., Node]
    written: str
    remark: str


@dataclass(frozen=True)
class Use:
    """One call of a shape in a formula."""

    name: str
    variable: Node
    arguments: tuple[Node, ...]

    @property
    def kind(self) -> str:
        return SHAPES[self.name].kind

    @property
    def node(self) -> Node:
        return SHAPES[self.name].build(self.variable, *self.arguments)


def _gaussian(x: Node, height: Node, centre: Node, sigma: Node) -> Node:
    return height * apply("exp", -0.5 * ((x - centre) / sigma) ** 2)


def _lorentzian(x: Node, height: Node, centre: Node, gamma: Node) -> Node:
    return height / (1 + ((x - centre) / gamma) ** 2)


def _voigt(x: Node, height: Node, centre: Node, sigma: Node, gamma: Node) -> Node:
    width = sigma * math.sqrt(2)
    profile = apply("faddeeva_re", (x - centre) / width, gamma / width)
    return height * profile / apply("faddeeva_re", 0, gamma / width)


def _exponential(x: Node, amplitude: Node, rate: Node) -> Node:
    return amplitude * apply("exp", rate * x)


def _logistic(x: Node, top: Node, midpoint: Node, rate: Node) -> Node:
    return top / (1 + apply("exp", (midpoint - x) * rate))


def _hill(x: Node, bottom: Node, top: Node, ec50: Node, slope: Node) -> Node:
    return bottom + (top - bottom) / (1 + (x / ec50) ** -slope)


def _logistic5(x: Node, bottom: Node, top: Node, knee: Node, slope: Node, asymmetry: Node) -> Node:
    return bottom + (top - bottom) * (1 + (x / knee) ** -slope) ** -asymmetry


def _gompertz(x: Node, top: Node, midpoint: Node, rate: Node) -> Node:
    return top * apply("exp", -apply("exp", (midpoint - x) * rate))


def _pseudo_voigt(x: Node, height: Node, centre: Node, gamma: Node, eta: Node) -> Node:
    square = ((x - centre) / gamma) ** 2
    return height * (1 / (1 + square) * eta + (1 - eta) * apply("exp", -math.log(2) * square))


def _emg(x: Node, area: Node, centre: Node, sigma: Node, tau: Node) -> Node:
    """Each of the two forms overflows on the other's side. A negative tau mirrors the peak."""
    width = apply("abs", sigma)
    u, ratio = (x - centre) / width, width / tau
    z = (u - ratio) * (apply("sign", tau) * -math.sqrt(0.5))
    rising = apply("exp", -0.5 * u**2) * apply("erfcx", z)
    tail = apply("exp", 0.5 * ratio**2 - (x - centre) / tau) * apply("erfc", z)
    return area * (apply("where", z, rising, tail) / (2 * apply("abs", tau)))


def _damped_sine(x: Node, amplitude: Node, decay: Node, frequency: Node, phase: Node) -> Node:
    wave = apply("sin", 2 * math.pi * frequency * x + phase)
    return amplitude * apply("exp", -decay * x) * wave


def _broken_line(x: Node, level: Node, knot: Node, before: Node, after: Node) -> Node:
    return level + apply("min", x - knot, 0) * before + apply("max", x - knot, 0) * after


def _power_law(x: Node, amplitude: Node, exponent: Node) -> Node:
    return amplitude * x**exponent


def _polynomial(x: Node, *coefficients: Node) -> Node:
    first, *rest = coefficients
    return reduce(add, (c * x**power for power, c in enumerate(rest, 1)), first)


SHAPES = {
    "gaussian": Shape(
        "peak",
        ("height", "centre", "sigma"),
        _gaussian,
        "height*exp(-0.5*((x - centre)/sigma)^2)",
        "A peak. sigma is its standard deviation.",
    ),
    "lorentzian": Shape(
        "peak",
        ("height", "centre", "gamma"),
        _lorentzian,
        "height/(1 + ((x - centre)/gamma)^2)",
        "A peak with long tails. gamma is its half width at half height.",
    ),
    "voigt": Shape(
        "peak",
        ("height", "centre", "sigma", "gamma"),
        _voigt,
        "height*V(x - centre, sigma, gamma)/V(0, sigma, gamma)",
        "A peak. V is the convolution of a Gaussian and a Lorentzian of those widths.",
    ),
    "pseudo_voigt": Shape(
        "peak",
        ("height", "centre", "gamma", "eta"),
        _pseudo_voigt,
        "height*(eta/(1 + ((x - centre)/gamma)^2) + (1 - eta)*2^-((x - centre)/gamma)^2)",
        "A peak, of which the share eta is Lorentzian. gamma is its half width at half height.",
    ),
    "emg": Shape(
        "peak",
        ("area", "centre", "sigma", "tau"),
        _emg,
        "area/(2*tau)*exp(0.5*(sigma/tau)^2 - (x - centre)/tau)"
        "*erfc((sigma/tau - (x - centre)/sigma)/sqrt(2))",
        "A peak with a tail: a Gaussian, convolved with a decay of time constant tau.",
    ),
    "exponential": Shape(
        "trend",
        ("amplitude", "rate"),
        _exponential,
        "amplitude*exp(rate*x)",
        "Growth, or decay where rate is negative.",
    ),
    "logistic": Shape(
        "sigmoid",
        ("top", "midpoint", "rate"),
        _logistic,
        "top/(1 + exp(-rate*(x - midpoint)))",
        "An S from zero to top, falling where rate is negative.",
    ),
    "hill": Shape(
        "sigmoid",
        ("bottom", "top", "ec50", "slope"),
        _hill,
        "bottom + (top - bottom)/(1 + (x/ec50)^-slope)",
        "A response to a dose, falling where slope is negative. A dose may be zero.",
    ),
    "logistic5": Shape(
        "sigmoid",
        ("bottom", "top", "knee", "slope", "asymmetry"),
        _logistic5,
        "bottom + (top - bottom)/(1 + (x/knee)^-slope)^asymmetry",
        "The five-parameter logistic: a Hill curve that is not symmetric. It also gives ec50.",
    ),
    "gompertz": Shape(
        "sigmoid",
        ("top", "midpoint", "rate"),
        _gompertz,
        "top*exp(-exp(-rate*(x - midpoint)))",
        "An S that is steepest at midpoint, 37% of the way to top.",
    ),
    "damped_sine": Shape(
        "trend",
        ("amplitude", "decay", "frequency", "phase"),
        _damped_sine,
        "amplitude*exp(-decay*x)*sin(2*pi*frequency*x + phase)",
        "A wave that fades. frequency is in cycles for each unit of x.",
    ),
    "broken_line": Shape(
        "trend",
        ("level", "knot", "before", "after"),
        _broken_line,
        "level + before*min(x - knot, 0) + after*max(x - knot, 0)",
        "Two straight lines of slopes before and after, which meet at (knot, level).",
    ),
    "power_law": Shape(
        "trend",
        ("amplitude", "exponent"),
        _power_law,
        "amplitude*x^exponent",
        "A straight line on logarithmic axes.",
    ),
    "polynomial": Shape(
        "trend",
        ("c0", "c1"),
        _polynomial,
        "c0 + c1*x + ...",
        "A background. polynomial(x) is a line, and polynomial(x, 3) a cubic.",
    ),
}


def name_parameters(trees: Sequence[ast.expr]) -> set[str]:
    """Complete each call such as `gaussian(x)` with new parameters, in place, and give their names.

    They take the shape's own names, numbered from the left where several calls want the same one,
    and never a name that the formula already has.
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
            names = tuple(numbered(name, numbers[kind]) for name in names)
        del call.args[1 if _callee(call) in SHAPES else 2 :]
        for name in names:
            new.add(free := unused_name(name, written | new))
            call.args.append(ast.Name(free))
    return new


def numbered(name: str, number: int) -> str:
    """`centre2`, or `ec50_2` for a name that ends in a digit."""
    return f"{name}{'_' if name[-1].isdigit() else ''}{number}"


def _callee(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else ""


def _missing_parameters(call: ast.Call) -> tuple[str, ...]:
    """The names of the parameters that a call leaves out."""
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
