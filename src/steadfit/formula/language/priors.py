"""Priors, read from texts such as "normal(10, 3)", which are matched and never run."""

import math
import re
from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import counted, listed, quoted
from steadfit.formula.language.constraints import UNBOUNDED, Limits
from steadfit.formula.language.expression import ONE, ZERO, Node, apply, parameter
from steadfit.formula.language.parsing import parse_expression

#: In a prior's expressions, this stands for the parameter that it is about.
VALUE = parameter("\0value")
_LOG, _LOG_REST, _POSITIVE = apply("log", VALUE), apply("log1p", -VALUE), (0.0, math.inf)


class Prior(NamedTuple):
    """A distribution of one parameter, on a scale where it has a peak, such as the logarithm."""

    #: Minus twice its log density on that scale, and the parameter's slope in that scale.
    cost: Node
    stretch: Node
    support: Limits
    #: A typical value, and about the standard deviation on that scale.
    centre: float
    width: float


def _normal(mean: float, sd: float) -> Prior:
    return Prior(((VALUE - mean) / sd) ** 2, ONE, UNBOUNDED, mean, sd)


def _lognormal(median: float, sd: float) -> Prior:
    return Prior(((_LOG - math.log(median)) / sd) ** 2, VALUE, _POSITIVE, median, sd)


def _halfnormal(sd: float) -> Prior:
    return _normal(0, sd)._replace(support=_POSITIVE, centre=sd / 2)


def _uniform(low: float, high: float) -> Prior:
    return Prior(ZERO, ONE, (low, high), (low + high) / 2, (high - low) / 2)


def _loguniform(least: float, most: float) -> Prior:
    return Prior(ZERO, VALUE, (least, most), math.sqrt(least * most), math.log(most / least) / 2)


def _student_t(dof: float, location: float, scale: float) -> Prior:
    cost = (dof + 1) * apply("log1p", ((VALUE - location) / scale) ** 2 / dof)
    return Prior(cost, ONE, UNBOUNDED, location, scale)


def _cauchy(location: float, scale: float) -> Prior:
    return _student_t(1, location, scale)


def _gamma(shape: float, rate: float) -> Prior:
    return Prior(2 * (rate * VALUE - shape * _LOG), VALUE, _POSITIVE, shape / rate, shape**-0.5)


def _exponential(rate: float) -> Prior:
    return _gamma(1, rate)


def _beta(a: float, b: float) -> Prior:
    cost, width = -2 * (a * _LOG + b * _LOG_REST), math.sqrt(1 / a + 1 / b)
    return Prior(cost, VALUE * (1 - VALUE), (0.0, 1.0), a / (a + b), width)


_EACH: list[Callable[..., Prior]] = [_normal, _lognormal, _halfnormal, _uniform, _loguniform]
_EACH += [_student_t, _cauchy, _gamma, _exponential, _beta]
_FAMILIES = {family.__name__.lstrip("_"): family for family in _EACH}
_SIGNED = ("mean", "location", "low", "high")  # Every other argument is above zero.


def parse_prior(name: str, text: Any) -> Prior:
    """Return the prior that a text states for the parameter `name`. Its numbers may be sums."""
    source = setting("priors") + f" gives {quoted(name)} {quoted(text)}, "
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text) if isinstance(text, str) else None
    if not (match and (family := _FAMILIES.get(match[1].lower()))):
        known = listed(_FAMILIES, len(_FAMILIES), quote=False)
        raise SteadfitError(source + f"which is not like 'normal(10, 3)'. The priors are {known}.")
    wanted = list(signature(family).parameters)
    usage = source + f"but {match[1].lower()}({', '.join(wanted)}) needs "

    def refuse_name(name: str, backticked: bool) -> Node:
        raise SteadfitError(usage + f"numbers, and not {quoted(name)}.")

    if len(parts := match[2].split(",")) != len(wanted) or not all(map(str.strip, parts)):
        raise SteadfitError(usage + f"{counted(len(wanted), 'number')}.")
    values = [parse_expression(part.strip(), "prior", refuse_name).value for part in parts]
    for argument, value in zip(wanted, values, strict=True):
        if not (math.isfinite(value) and (value > 0 or argument in _SIGNED)):
            kind = "finite" if argument in _SIGNED else "finite and above zero"
            raise SteadfitError(usage + f"{quoted(argument)} to be {kind}.")
    if not (prior := family(*values)).width > 0:
        raise SteadfitError(usage + "the lower end first.")
    return prior
