"""From a formula and its settings to the curve that is fitted."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve, TapeCurve
from steadfit.formula.curves.python_functions import FunctionCurve, Signature
from steadfit.formula.language.constraints import UNBOUNDED, Reparameterisation, with_barrier
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import Node, substitute
from steadfit.formula.noise.choices import choose_loss
from steadfit.formula.problem.parameters import ParameterSpecification
from steadfit.formula.problem.potency import DoseScale
from steadfit.formula.settings import FormulaSettings, name_list
from steadfit.formula.specification import KnownNoise, Specification


def specify(
    equation: Equation,
    observed: str,
    settings: FormulaSettings,
    weight: str | None = None,
    signature: Signature | None = None,
) -> Specification:
    """Check the settings against the formula, and build the curve and the loss.

    The settings of the noise must already be resolved against the table, as `read_inputs` does.
    `observed` and `weight` name its columns of readings and of weights.
    """
    loss = choose_loss(settings, equation.columns)
    if not equation.parameters:
        raise SteadfitError(
            f"The formula {quoted(equation.text)} has no parameter to fit: each of its names is a "
            "column. Give a parameter a name that no column has.",
            columns=equation.columns,
        )
    parameters = ParameterSpecification(equation, settings, signature.defaults if signature else {})
    settings = settings.resolved(**parameters.resolved)
    kept = []  # A constraint should leave the shared and the random parameters free.
    if settings.by is not None:
        random = re.findall(r"\w+", " ".join(name_list("random", settings.random)))
        kept = [*shared_names(equation, settings), *random]
    unknowns, by_group = parameters.unknowns(kept), parameters.fixed_by_group
    box = np.array([unknowns.limits.get(name, UNBOUNDED) for name in unknowns.free])
    start = np.array([unknowns.starts.get(name, math.nan) for name in unknowns.free], float)
    values = {key.name: node for key, node in unknowns.values.items()}
    fixed = {name: node.value for name, node in values.items() if name in parameters.fixed}
    eliminated = {name: node for name, node in values.items() if name not in fixed}
    noise = KnownNoise(settings.sigma, settings.absolute_sigma, weight)

    def specify_one(own: Equation, responses: tuple[Specification, ...] = ()) -> Specification:
        if own.right is not None:
            curve = _curve(own, unknowns, box, by_group, bool(equation.responses))
        elif signature and not (eliminated or by_group or unknowns.inequalities):
            curve = FunctionCurve(signature, fixed, box, start)
        else:
            raise SteadfitError(
                "Constraints, and fixed values for each group, need a formula or a function that "
                "can be read as one. Write them into the function."
            )
        return Specification(
            own,
            settings,
            curve,
            start,
            fixed,
            loss,
            own.target if equation.responses else observed,
            noise if responses else noise.of_response(own.target),
            signature,
            eliminated,
            unknowns.inequalities,
            parameters.by_group,
            responses,
        )

    spec = specify_one(equation, tuple(map(specify_one, equation.responses)))
    if settings.derived is None:
        return spec
    if not isinstance(settings.derived, Mapping):
        raise SteadfitError(
            setting("derived") + " must be a dict of expressions by name, such as "
            "{'half_life': 'log(2)*tau'}."
        )
    known, derived = {name: spec.resolved(node) for name, node in parameters.named.items()}, {}
    for name, text in settings.derived.items():
        derived[str(name)] = known[str(name)] = spec.quantity(text, known)
    return replace(spec, derived=derived)


def shared_names(equation: Equation, settings: FormulaSettings) -> list[str]:
    """Return the names that the settings share. Parallel curves share all but the dose's scale."""
    if not settings.parallel:
        return name_list("shared", settings.shared)
    if settings.formula is None:
        raise SteadfitError(
            setting("parallel", True) + ' needs a formula, such as "value = hill(dose)".'
        )
    fixed = settings.fixed or {}
    own = DoseScale.of(equation, fixed).name
    return [name for name in equation.parameters if name != own and name not in fixed]


def _curve(
    equation: Equation,
    unknowns: Reparameterisation,
    box: Array,
    given: Collection[str],
    of_several: bool,
) -> Curve:
    """Return the curve of the free parameters. Each group fixes those that are `given`."""

    def filled(node: Node) -> Node:
        return substitute(node, unknowns.values) if unknowns.values else node

    rights = [filled(one.right) for one in equation.each if one.right]
    proxy = filled(equation.proxy) if equation.proxy else rights[0]
    if not (equation.processes or equation.proxy or unknowns.inequalities or of_several):
        return _plain_curve(
            rights[0], (*unknowns.free,), equation.columns, box.tobytes(), (*given,)
        )
    from steadfit.formula.curves.systems import SystemCurve  # slow to import

    return SystemCurve(
        [with_barrier(right, unknowns.inequalities) for right in rights],
        [process.map_nodes(filled) for process in equation.processes],
        proxy,
        unknowns.free,
        equation.columns,
        box,
        given,
    )


@lru_cache(maxsize=128)
def _plain_curve(
    right: Node, free: tuple[str, ...], columns: tuple[str, ...], box: bytes, given: tuple[str, ...]
) -> Curve:
    """Return a cached curve, so that fits of one formula share its derivatives and analysis."""
    return TapeCurve(right, free, columns, np.frombuffer(box), given)
