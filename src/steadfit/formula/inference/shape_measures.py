"""The measures of a named shape, such as a peak's area, as expressions of the free parameters."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from steadfit.core.data.columns import unused_name
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import Node, apply, parameter
from steadfit.formula.language.shapes import ShapeCall, numbered_name
from steadfit.formula.language.treatments import by_level, is_uniform
from steadfit.formula.specification import Specification

_HALF_WIDTH = math.sqrt(2 * math.log(2))  # A Gaussian's half width at half height, in sigmas.
_NEWTON_STEPS = 2  # The first guess is within 2e-4, and each step squares the error.
_SKEWED_STEPS = 5

#: Quantities by name, each as an expression of parameters.
Measures = dict[str, Node]


@dataclass(frozen=True)
class Peak:
    shape: str
    #: The peak alone, as a function of the columns.
    curve: Node
    #: Its centre, height, fwhm and area.
    measures: Mapping[str, Node]


def _gaussian(height: Node, centre: Node, sigma: Node) -> Measures:
    width = apply("abs", sigma)
    return {"fwhm": 2 * _HALF_WIDTH * width, "area": height * width * math.sqrt(2 * math.pi)}


def _lorentzian(height: Node, centre: Node, gamma: Node) -> Measures:
    width = apply("abs", gamma)
    return {"fwhm": 2 * width, "area": height * width * math.pi}


def _voigt(height: Node, centre: Node, sigma: Node, gamma: Node) -> Measures:
    """Return the area and the full width at half maximum (FWHM) of a Voigt peak.

    The width starts from Olivero and Longbothum's (1977) formula, and Newton's method refines it.
    """
    sigma, gamma = apply("abs", sigma), apply("abs", gamma)
    half = 0.5346 * gamma + apply("sqrt", 0.2166 * gamma**2 + (_HALF_WIDTH * sigma) ** 2)
    width = sigma * math.sqrt(2)
    u, v = half / width, gamma / width
    summit = apply("faddeeva_re", 0, v)
    for _ in range(_NEWTON_STEPS):
        real, imaginary = apply("faddeeva_re", u, v), apply("faddeeva_im", u, v)
        u = u - (real - summit / 2) / (2 * (v * imaginary - u * real))
    return {"fwhm": 2 * u * width, "area": height * width * math.sqrt(math.pi) / summit}


def _pseudo_voigt(height: Node, centre: Node, gamma: Node, eta: Node) -> Measures:
    width, blend = apply("abs", gamma), eta * math.pi + (1 - eta) * math.sqrt(math.pi / math.log(2))
    return {"fwhm": 2 * width, "area": height * width * blend}


def _emg(area: Node, centre: Node, sigma: Node, tau: Node) -> Measures:
    """Return the centre, height, FWHM and area of an exponentially modified Gaussian peak.

    The maximum and the two half-height points are found by Newton's method on the peak's logarithm,
    which is concave, in terms of z = (σ/τ − (x − centre)/σ)/√2.
    """
    width, root = apply("abs", sigma), math.sqrt(2)
    ratio = width / apply("abs", tau)

    def log_height(z: Node) -> Node:
        rising = apply("log", apply("erfcx", z)) - (ratio / root - z) ** 2
        tail = apply("log", apply("erfc", z)) + ratio * (root * z - ratio / 2)
        return apply("where", z, rising, tail)

    def falling(z: Node) -> Node:
        return 2 / math.sqrt(math.pi) / apply("erfcx", apply("max", z, -20))

    top = (ratio - apply("min", 1 / ratio, 3)) / root
    for _ in range(_SKEWED_STEPS):
        top = top - apply("log", falling(top) / (root * ratio)) / (falling(top) - 2 * top)
    half, ends = log_height(top) - math.log(2), [top + 1.5, top - 0.85 - 0.5 / ratio]
    for _ in range(_SKEWED_STEPS):
        ends = [z - (log_height(z) - half) / (root * ratio - falling(z)) for z in ends]
    return {
        "centre": centre + apply("sign", tau) * width * (ratio - root * top),
        "height": area * ratio / width * apply("exp", half),
        "fwhm": root * width * (ends[0] - ends[1]),
        "area": area,
    }


def _logistic5(bottom: Node, top: Node, knee: Node, slope: Node, asymmetry: Node) -> Measures:
    return {"ec50": knee * (2 ** (1 / asymmetry) - 1) ** (-1 / slope)}


def _hill(bottom: Node, top: Node, ec50: Node, slope: Node) -> Measures:
    """Return the dose that gives 90% of the effect, whether the response rises or falls."""
    return {"ec90": ec50 * 9 ** (1 / apply("abs", slope))}


_MEASURES: dict[str, Callable[..., Measures]] = {
    "gaussian": _gaussian,
    "lorentzian": _lorentzian,
    "voigt": _voigt,
    "pseudo_voigt": _pseudo_voigt,
    "emg": _emg,
    "hill": _hill,
    "logistic5": _logistic5,
}


def peaks_of(spec: Specification) -> list[Peak]:
    """Return the formula's peaks as written, each with any constant factor or sign before it."""
    peaks = []
    for call in _resolved_calls(spec):
        for key, own in (
            call.by_level(spec.equation.treatments).items() if call.kind == "peak" else ()
        ):
            height, centre, *_ = own.arguments
            measures = {"centre": centre, "height": height, **_MEASURES[own.name](*own.arguments)}
            peaks.append(Peak(own.name + key, own.node, measures))
    return peaks


def shape_quantities(spec: Specification, kinds: Collection[str] = ("peak", "sigmoid")) -> Measures:
    """Return expressions, by name, for the measures of the formula's peaks and Hill curves.

    These include a peak's area and full width at half maximum (FWHM), and a Hill curve's EC90.
    """
    calls = [call for call in _resolved_calls(spec) if call.kind in kinds]
    return _quantities(calls, spec.equation)


def named_quantities(equation: Equation) -> Measures:
    """Return the formula's definitions and its shapes' measures, such as a peak's area, by name.

    Their expressions still hold any fixed or eliminated parameters.
    """
    return dict(equation.definitions) | _quantities(_measurable_calls(equation), equation)


def _quantities(calls: list[ShapeCall], equation: Equation) -> Measures:
    kinds, quantities = [call.kind for call in calls], Measures()
    for count, call in enumerate(calls, 1):
        number, is_alone = kinds[:count].count(call.kind), kinds.count(call.kind) == 1
        for name, node in _MEASURES[call.name](*call.arguments).items():
            wanted = name if is_alone else numbered_name(name, number)
            for key, own in by_level(wanted, node, equation.treatments).items():
                if name not in ("centre", "height") and own is not parameter(key):
                    taken = [*equation.parameters, *equation.definitions, *quantities]
                    quantities[unused_name(key, taken)] = own
    return quantities


def doses(spec: Specification) -> set[Node]:
    """Return each Hill curve's EC50 and EC90, whose errors are symmetric on a log scale."""
    hills = (call for call in _resolved_calls(spec) if call.name == "hill")
    curves = (
        own.arguments for one in hills for own in one.by_level(spec.equation.treatments).values()
    )
    return {node for arguments in curves for node in (arguments[2], *_hill(*arguments).values())}


def widths(spec: Specification) -> set[Node]:
    """Return the widths of the formula's peaks, which are positive."""
    return set(map(spec.resolved, spec.equation.widths))


def _resolved_calls(spec: Specification) -> list[ShapeCall]:
    """Return the formula's peaks and Hill curves, written in terms of the free parameters only."""
    resolved = spec.resolved
    return [
        ShapeCall(call.name, resolved(call.variable), tuple(map(resolved, call.arguments)))
        for call in _measurable_calls(spec.equation)
    ]


def _measurable_calls(equation: Equation) -> list[ShapeCall]:
    """Return the formula's named shapes that have measures, such as an area or an EC90.

    A shape's arguments must be the same in every row of a level. A constant factor before a peak is
    folded into its first argument.
    """
    right, calls = equation.right, []
    is_constant = partial(is_uniform, treatments=equation.treatments)
    for call in equation.shapes:
        if right and call.name in _MEASURES and all(map(is_constant, call.arguments)):
            first, *rest = call.arguments
            (factor,) = gradient(right, [call.node])
            if call.kind == "peak" and is_constant(factor):
                first = factor * first
            calls.append(ShapeCall(call.name, call.variable, (first, *rest)))
    return calls
