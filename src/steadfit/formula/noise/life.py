"""Life data as a problem on the log scale, and its quantiles, such as B10, as expressions.

The logarithm of a life is that of the formula plus noise, which is normal for a lognormal life. So
a life fit is a censored fit with a logarithm on both sides, and combines with all that those do.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.columns import find_column
from steadfit.core.data.targets import weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import (
    ONE,
    ZERO,
    Node,
    apply,
    column,
    constant,
    substitute,
)
from steadfit.formula.language.processes import columns_in, select_response
from steadfit.formula.noise.distributions import NORMAL, Distribution

#: In a derived quantity, this stands for the fitted scale of the noise.
NOISE_SCALE = column("\0noise scale")
#: The percentages that have failed by the lives that are reported unasked.
USUAL_LIVES = (10, 50)
_MOST_UNITS = 5_000_000  # Each becomes a row.
_LIFE = re.compile(r"(?<![\w`.])B(\d+(?:\.\d+)?)(?![\w.[])(?:\s*\(([^()]*)\))?")


def on_log_scale(equation: Equation) -> Equation:
    """Return the equation log(life) = log(scale). One that is already so is returned unchanged."""
    if equation.responses:
        each = tuple(map(on_log_scale, equation.responses))
        right = select_response([one.right for one in each if one.right])
        proxies = dict.fromkeys(one.proxy or one.right for one in each if one.right)
        return replace(equation, right=right, proxy=select_response([*proxies]), responses=each)
    if equation.right is None:
        raise SteadfitError("Life data needs a formula, or a function that can be read as one.")
    target = column(equation.target)

    def logged(side: Node) -> Node:
        return _logarithm(substitute(equation.inverse, {target: side}))

    return replace(
        equation,
        left=apply("log", target),
        inverse=apply("exp", target),
        right=logged(equation.right),
        proxy=equation.proxy and logged(equation.proxy),
    )


def _logarithm(node: Node) -> Node:
    """Return log(node) with its exponents brought down, where they are linear parameters."""
    rest, exponent = _split_exponent(node)
    return apply("log", rest) + exponent


def _split_exponent(node: Node) -> tuple[Node, Node]:
    """Return a and b such that the node is a·exp(b)."""
    if node.op == "exp":
        return ONE, node.args[0]
    if node.op == "pow" and node.args[1].parameters:
        return ONE, node.args[1] * apply("log", node.args[0])
    if node.op not in ("mul", "div"):
        return node, ZERO
    (first, above), (second, below) = map(_split_exponent, node.args)
    return apply(node.op, first, second), above + below if node.op == "mul" else above - below


def unit_counts(weights: pd.Series) -> Array:
    """Return a life test's weights as what they are there: the number of units in each row."""
    counts = np.nan_to_num(weights_of(weights))
    if (counts % 1).any() or counts.sum() > _MOST_UNITS:
        raise SteadfitError(
            "For life data, " + setting("sample_weight") + " is the number of units in each row. "
            f"Give whole numbers that add up to {_MOST_UNITS:,} at most."
        )
    return counts.astype(np.intp)


def life_quantities(equation: Equation, distribution: Distribution) -> dict[str, Node]:
    """Return the distribution's shape and, unless they need conditions, its usual quantiles."""
    if equation.responses or equation.right is None:  # Each response has a shape of its own.
        return {}
    found = {"sigma": NOISE_SCALE} if distribution is NORMAL else {"shape": 1 / NOISE_SCALE}
    scales = {"": equation.right}
    for one in equation.treatments[:1]:
        codes = {f"[{level}]": {column(one.column): one.code(level)} for level in one.levels}
        scales = {label: substitute(equation.right, code) for label, code in codes.items()}
    for percent, (label, log_scale) in product(USUAL_LIVES, scales.items()):
        if not log_scale.varies:
            found[f"B{percent}{label}"] = _quantile(log_scale, distribution, percent)
    return found


def with_lives_named(
    text: str, equation: Equation, distribution: Distribution, taken: Mapping[str, Node]
) -> tuple[str, dict[str, Node]]:
    """Return a quantity's text with each "B10(temp = 130)" made a name, and their expressions."""
    lives: dict[str, Node] = {}

    def name(match: re.Match[str]) -> str:
        if match[2] is None and (match[0] in equation.parameters or match[0] in taken):
            return match[0]
        if not 0 < float(match[1]) < 100:
            raise SteadfitError(f"{quoted(match[0])} must name a percentage between 0 and 100.")
        key, log_scale = f"life {len(lives)}", _log_scale_at(equation, match[2] or "", match[0])
        lives[key] = _quantile(log_scale, distribution, float(match[1]))
        return f"`{key}`"

    return _LIFE.sub(name, text), lives


def _quantile(log_scale: Node, distribution: Distribution, percent: float) -> Node:
    z = float(distribution.quantile(special.ndtri(percent / 100)))
    return apply("exp", log_scale + NOISE_SCALE * z)


def _log_scale_at(equation: Equation, conditions: str, source: str) -> Node:
    """Return the formula's right side at conditions such as "temp = 130, volts = 5"."""
    if equation.right is None or equation.processes or equation.responses:
        raise SteadfitError(
            f"{quoted(source)} needs a closed formula of one response. Predict at a table of the "
            "conditions, which gives B10 and B50."
        )
    values, treatments = {}, {one.column: one for one in equation.treatments}
    for pair in filter(str.strip, conditions.split(",")):
        name, _, value = (part.strip(" `'\"") for part in pair.partition("="))
        name = find_column(name, equation.columns, f"The quantity {quoted(source)}")
        if name in treatments:
            values[column(name)] = treatments[name].code(value)
            continue
        try:
            values[column(name)] = constant(float(value))
        except ValueError:
            raise SteadfitError(f"{quoted(source)} must give {quoted(name)} a number.") from None
    right = substitute(equation.right, values)
    if lacking := columns_in(right):
        raise SteadfitError(
            f"{quoted(source)} needs a value of {listed(lacking)}, as in "
            + setting("derived", {"life": f"B10({lacking[0]} = 1)"})
            + ".",
            columns=lacking,
        )
    return right


def is_positive(node: Node) -> bool:
    """Return whether a quantity is a life, a shape or a ratio of them, and so is above zero."""
    if node.op in ("mul", "div"):
        return all(map(is_positive, node.args))
    return node.op == "exp" or node is NOISE_SCALE or node.value > 0
