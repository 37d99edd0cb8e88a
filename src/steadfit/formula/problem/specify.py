"""From a formula and its settings to the curve that is fitted."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve, TapeCurve
from steadfit.formula.curves.python_functions import FunctionCurve, Signature
from steadfit.formula.inference.shape_measures import named_quantities
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import Node, substitute
from steadfit.formula.language.ties import UNBOUNDED, Unknowns, walled
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.problem.parameters import ParameterSpecification, as_plain, fitted_ranges
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.specification import KnownNoise, Specification


def specify(
    equation: Equation,
    observed: str,
    *,
    start: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    loss: Any = SQUARED.name,
    noise: KnownNoise | None = None,
    solver: Solver | None = None,
    derived: Any = None,
    signature: Signature | None = None,
    constraints: Any = None,
    fit_range: Any = None,
    kept: Sequence[str] = (),
) -> Specification:
    """Check the settings that name parameters. A Python function also gives its `signature`.

    The `kept` parameters are those that a constraint should leave free, such as the shared ones.
    """
    noise = noise or KnownNoise()
    chosen = noise.kind.loss(loss, equation.columns, noise.sigma is not None, noise.absolute)
    if not equation.parameters:
        raise SteadfitError(
            f"The formula {quoted(equation.text)} has no parameter to fit: each of its names is a "
            "column. Give a parameter a name that no column has."
        )
    fit_range = fitted_ranges(fit_range, equation)
    asked = ParameterSpecification(equation, named_quantities(equation))
    asked.read(start, bounds, fixed, constraints, signature.defaults if signature else {})
    unknowns = asked.unknowns(kept)
    box = np.array([unknowns.limits.get(name, UNBOUNDED) for name in unknowns.free])
    first = np.array([unknowns.starts.get(name, math.nan) for name in unknowns.free], float)
    held = {
        key.name: node.value for key, node in unknowns.values.items() if key.name in asked.fixed
    }

    def of(own: Equation, responses: tuple[Specification, ...] = ()) -> Specification:
        if own.right is not None:
            curve = _curve(own, unknowns, box, asked.given, bool(equation.responses))
        elif (
            signature and len(held) == len(unknowns.values) and not (asked.given or unknowns.walls)
        ):
            curve = FunctionCurve(signature, held, box, first)
        else:
            raise SteadfitError(
                "Constraints, and fixed values for each group, need a formula or a function that "
                "can be read as one. Write them into the function."
            )
        return Specification(
            own,
            curve,
            first,
            held,
            chosen,
            own.target if equation.responses else observed,
            noise if responses else noise.of_response(own.target),
            solver or Solver(),
            signature,
            ties={key.name: node for key, node in unknowns.values.items() if key.name not in held},
            walls=unknowns.walls,
            by_group=asked.by_group,
            fit_range=fit_range,
            responses=responses,
            asked=asked.plain | {"kept": list(kept), "fit_range": as_plain(fit_range)},
        )

    spec = of(equation, tuple(map(of, equation.responses)))
    if derived is None:
        return spec
    if not isinstance(derived, Mapping):
        raise SteadfitError(
            "`derived=` must be a dict of expressions by name, such as {'half_life': 'log(2)*tau'}."
        )
    known, own = {name: spec.resolved(node) for name, node in asked.named.items()}, {}
    for name, text in derived.items():
        own[str(name)] = known[str(name)] = spec.quantity(text, known)
    return replace(spec, derived=own)


def _curve(
    equation: Equation, unknowns: Unknowns, box: Array, given: Collection[str], of_several: bool
) -> Curve:
    def filled(node: Node) -> Node:
        return substitute(node, unknowns.values) if unknowns.values else node

    rights = [filled(one.right) for one in equation.each if one.right]
    sketch = filled(equation.sketch) if equation.sketch else rights[0]
    if not (equation.processes or equation.sketch or unknowns.walls or of_several):
        return _plain_curve(
            rights[0], (*unknowns.free,), equation.columns, box.tobytes(), (*given,)
        )
    from steadfit.formula.curves.systems import SystemCurve  # slow to import

    return SystemCurve(
        [walled(right, unknowns.walls) for right in rights],
        [process.changed(filled) for process in equation.processes],
        sketch,
        unknowns.free,
        equation.columns,
        box,
        given,
    )


@lru_cache(maxsize=128)
def _plain_curve(
    right: Node, free: tuple[str, ...], columns: tuple[str, ...], box: bytes, given: tuple[str, ...]
) -> Curve:
    """Fits of one formula share a curve, and so all that has been worked out from it."""
    return TapeCurve(right, free, columns, np.frombuffer(box), given)
