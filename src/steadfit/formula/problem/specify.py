"""Building the curve to fit from a formula and its starts, bounds, fixed values and constraints."""

import math
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.budget import Budget
from steadfit.core.data.columns import find_column, unused_name
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve, TapeCurve
from steadfit.formula.curves.python_functions import FunctionCurve, Signature
from steadfit.formula.inference.shape_measures import named_quantities
from steadfit.formula.language.constraints import (
    UNBOUNDED,
    Constraint,
    Limits,
    Reparameterisation,
    with_barrier,
)
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import Node, constant, parameter, substitute
from steadfit.formula.language.parsing import parse_constraint
from steadfit.formula.language.priors import parse_prior
from steadfit.formula.language.treatments import by_level, cells_of, specialise
from steadfit.formula.noise.choices import choose_loss
from steadfit.formula.noise.life import life_quantities, on_log_scale
from steadfit.formula.problem.roles import random_names, random_parameters, shared_names
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.specification import (
    KnownNoise,
    Specification,
    group_name,
    known_parameter,
    known_parameters,
)

_START, _FIXED, _BOUNDS, _FIT_RANGE = map(setting, ["start", "fixed", "bounds", "fit_range"])
_PRIORS = setting("priors")


def specify(
    equation: Equation,
    observed: str,
    settings: FormulaSettings,
    weight: str | None = None,
    signature: Signature | None = None,
    keeps_random: bool = True,
) -> Specification:
    """Check the settings against the formula, and build the curve and the loss.

    The settings of the noise must already be resolved against the table, as `read_inputs` does.
    `observed` and `weight` name its columns of readings and of weights. Without `keeps_random`, a
    constraint may eliminate a random parameter, as it did in some stored models.
    """
    equation = equation.as_proportion() if settings.loss == "binomial" else equation
    loss = choose_loss(settings, equation.columns, len(equation.columns) - len(equation.variables))
    equation = on_log_scale(equation) if loss.is_life else equation
    if not equation.parameters:
        raise SteadfitError(
            f"The formula {quoted(equation.text)} has no parameter to fit: each of its names is a "
            "column. Give a parameter a name that no column has.",
            columns=equation.columns,
        )
    parameters = ParameterSpecification(equation, settings, signature.defaults if signature else {})
    # A fit that is specified again, as with other noise, keeps its first deadline.
    deadline = Budget(settings.deadline).within(settings.time_limit or math.inf).end
    settings = settings.resolved(**parameters.resolved, deadline=deadline)
    kept = []  # A constraint should leave the shared and the random parameters free.
    random = list(random_parameters(equation, settings))
    if settings.by is not None:
        shared = shared_names(equation, settings)
        kept = [*(own for name in shared for own in equation.levels_of(name)), *random]
    unknowns, by_group = parameters.unknowns(kept, random * keeps_random), parameters.fixed_by_group
    contrasts = _share_random_effects(equation, settings, unknowns)
    box = np.array([unknowns.limits.get(name, UNBOUNDED) for name in unknowns.free])
    start = np.array([unknowns.starts.get(name, math.nan) for name in unknowns.free], float)
    values = {key.name: node for key, node in unknowns.values.items()}
    fixed = {name: node.value for name, node in values.items() if name in parameters.fixed}
    eliminated = {name: node for name, node in values.items() if name not in fixed}
    noise = KnownNoise(settings.sigma, settings.absolute_sigma, weight)

    def specify_one(own: Equation, responses: tuple[Specification, ...] = ()) -> Specification:
        if own.right is not None:
            curve = _curve(own, unknowns, box, by_group, bool(equation.responses))
            if own is equation and own.treatments:
                curve = copy(curve)
                curve.treatments = own.treatments
                curve.plain = _plain_curves(own, parameters, curve)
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
            noise if responses else noise.of_response(own),
            signature,
            eliminated,
            unknowns.inequalities,
            parameters.by_group,
            responses,
            priors=parameters.priors,
            contrasts=contrasts,
        )

    spec = specify_one(equation, tuple(map(specify_one, equation.responses)))
    if settings.derived is None and not loss.is_life:
        return spec
    if not isinstance(settings.derived, Mapping | None):
        raise SteadfitError(
            setting("derived") + " must be a dict of expressions by name, such as "
            "{'half_life': 'log(2)*tau'}."
        )
    known, derived = {name: spec.resolved(node) for name, node in parameters.named.items()}, {}
    if loss.is_life:
        usual = life_quantities(equation, loss.distribution)
        derived = {name: spec.resolved(node) for name, node in usual.items()}
    for name, text in (settings.derived or {}).items():
        node = spec.quantity(text, known | derived, by_level=True)
        derived |= by_level(str(name), node, equation.treatments)
    return replace(spec, derived=derived)


def _share_random_effects(
    equation: Equation, settings: FormulaSettings, unknowns: Reparameterisation
) -> dict[str, str]:
    """Give the levels of a random parameter one random effect, and return their contrasts.

    The first level is random, and each other differs from it by an amount that all groups share.
    """
    contrasts: dict[str, str] = {}
    for name, is_log in random_names(settings).items():
        first, *others = [own for own in equation.levels_of(name) if own in unknowns.free] or [""]
        by_ratio = is_log or unknowns.limits.get(first, UNBOUNDED)[0] == 0
        contrasts |= {unknowns.relate(other, first, by_ratio): first for other in others}
    return contrasts


def _curve(
    equation: Equation,
    unknowns: Reparameterisation,
    box: Array,
    given: Collection[str],
    of_several: bool,
) -> Curve:
    """Build the `Curve` that the solvers evaluate, as a function of the free parameters.

    `box` (p, 2) holds their bounds, and `given` names the parameters fixed at a value per group.
    """
    filled = partial(substitute, replacements=unknowns.values)
    rights = [filled(one.right) for one in equation.each if one.right]
    proxy = filled(equation.proxy) if equation.proxy else rights[0]
    if not (equation.processes or equation.proxy or unknowns.inequalities or of_several):
        free = tuple(unknowns.free)
        return _tape_curve(rights[0], free, equation.columns, box.tobytes(), tuple(given))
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


def _plain_curves(
    equation: Equation, given: "ParameterSpecification", curve: Curve
) -> tuple[Curve, Curve] | None:
    """Return what `Curve.plain` holds. They keep only the bounds and fixed values of all levels."""
    plain = {own: name for name in equation.indexed for own in equation.levels_of(name)}
    if given.by_group or not (curve.among(plain) & ~curve.linear).any():
        return None
    limits, values = dict[str, Limits](), dict[Node, Node]()
    for name in dict.fromkeys(plain.get(own, own) for own in equation.parameters):
        ends = [
            [given.fixed[own]] * 2 if own in given.fixed else given.limits.get(own, UNBOUNDED)
            for own in equation.levels_of(name)
        ]
        low, high = np.min(ends), np.max(ends)
        leaf = equation.indexed[name].choice(name) if name in equation.indexed else parameter(name)
        values[leaf] = constant(low) if low == high else parameter(name)
        if low < high:
            limits[name] = low, high
    free, box = list(limits), list(limits.values())
    unknowns, common = Reparameterisation(free, {}, {}, values), set(free) - set(equation.indexed)
    build = partial(_curve, equation, unknowns, np.array(box), of_several=bool(equation.responses))
    return build(given=()), build(given=sorted(common))


@lru_cache(maxsize=128)
def _tape_curve(
    right: Node,
    free: tuple[str, ...],
    columns: tuple[str, ...],
    box: bytes,
    given: tuple[str, ...],
) -> Curve:
    """Return a cached curve, so that fits of one formula share its derivatives and analysis."""
    return TapeCurve(right, free, columns, np.frombuffer(box), given)


class ParameterSpecification:
    """The starts, bounds, fixed values and constraints, checked against the formula.

    Each goes by the name of a parameter, or of another `named` quantity such as a peak's area.
    `defaults` are the starting values in a Python function's signature.
    """

    def __init__(
        self, equation: Equation, settings: FormulaSettings, defaults: Mapping[str, float]
    ) -> None:
        self.equation, self.named = equation, named_quantities(equation)
        self.starts: dict[str, float] = {}
        self.fixed: dict[str, float] = {}
        self.by_group: dict[str, dict[Any, float]] = {}
        self.fixed_by_group: list[str] = []
        self.conditions: list[Constraint] = []
        starts = self._numbers(settings.start, _START)
        values = self._numbers(settings.fixed, _FIXED)
        bounds = self._by_name(settings.bounds, _BOUNDS)
        self.limits = {name: _interval(name, pair, _BOUNDS) for name, pair in bounds.items()}
        priors = self._by_name(settings.priors, _PRIORS)
        self.priors = {name: parse_prior(name, text) for name, text in priors.items()}
        texts = settings.constraints or []
        if not isinstance(texts := [texts] if isinstance(texts, str) else texts, list | tuple):
            raise SteadfitError(
                setting("constraints") + " must be a list of texts, such as ['ka > CL/V']."
            )
        #: These settings in canonical form, as plain data that can be stored.
        self.resolved = {
            "start": _as_plain(starts),
            "fixed": _as_plain(values),
            "bounds": _as_plain(self.limits),
            "constraints": list(texts),
            "priors": priors or None,
            "fit_range": _as_plain(fit_ranges(settings.fit_range, equation)),
        }
        for text in texts:
            self._add_constraint(text)
        for name, prior in self.priors.items():
            if name in values or name not in equation.parameters:
                raise SteadfitError(
                    _PRIORS + f" names {quoted(name)}, which is not a free parameter."
                )
            if prior.support != UNBOUNDED:
                self._narrow(name, prior.support, "The prior")
        for name, value in {**defaults, **starts, **values}.items():
            each = list(value.values()) if isinstance(value, dict) else [value]
            low, high = self.limits.get(name, UNBOUNDED)
            if outside := [one for one in each if not low <= one <= high]:
                cause = f"{quoted(name)} is given as {number(outside[0])}, which is outside "
                raise SteadfitError(cause + _BOUNDS + f" ({number(low)} to {number(high)}).")
            if isinstance(value, dict):
                self.by_group[name], self.starts[name] = value, float(np.median(each))
                self.fixed_by_group += [name] * (name in values)
            else:
                (self.fixed if name in values else self.starts)[name] = value
        self.fixed |= {name: low for name, (low, high) in self.limits.items() if low == high}

    def unknowns(self, kept: Collection[str], random: Collection[str]) -> Reparameterisation:
        """Return the parameters that stay free after fixed values and constraints are applied.

        Where a constraint must eliminate a parameter, those in `kept` are its last choice, and the
        `random` ones are none.
        """
        own = self.equation.parameters
        limits = self.limits | {name: (value, value) for name, value in self.fixed.items()}
        unknowns = Reparameterisation(
            [name for name in own if name not in self.fixed],
            {name: ends for name, ends in self.limits.items() if name in own},
            {name: value for name, value in self.starts.items() if name in own},
            {parameter(name): constant(value) for name, value in self.fixed.items() if name in own},
        )
        conditions = [
            Constraint(name, node, limits.get(name, UNBOUNDED), self.starts.get(name, math.nan))
            for name, node in self.named.items()
            if name in limits or name in self.starts
        ]
        if conditions := conditions + self.conditions:
            unknowns.impose(conditions, kept, self.by_group, random)
        unknowns.keep_positive(self.equation.widths)
        return unknowns

    def _add_constraint(self, text: str) -> None:
        """Parse a constraint. One that compares a parameter with a number becomes a bound.

        If it has the plain name of a treatment's parameter, it holds at every level.
        """

        def resolve(name: str, backticked: bool) -> Node:
            if treatment := self.equation.indexed.get(name):
                return treatment.choice(name)
            source = f"The constraint {quoted(text)}"
            name = known_parameter(name, self.equation, source, self.named)
            return self.named.get(name) or parameter(name)

        relations = [
            (specialise(left, cell), relation, specialise(right, cell), suffix)
            for left, relation, right in parse_constraint(text, resolve)
            for suffix, cell in cells_of([left, right], self.equation.treatments).items()
        ]
        for left, relation, right, suffix in relations:
            if relation == "<" and left.parameters and right.parameters:
                left, relation, right = right, ">", left
            elif not left.parameters:
                left, relation, right = right, {"<": ">", ">": "<", "=": "="}[relation], left
            node, level = (left - right, 0.0) if right.parameters else (left, right.value)
            low = -math.inf if relation == "<" else level
            high = math.inf if relation == ">" else level
            if node.op != "parameter":
                name = " ".join([*text.split(), suffix]).strip()
                name = unused_name(name, [one.name for one in self.conditions])
                self.conditions.append(Constraint(name, node, (low, high)))
                continue
            self._narrow(node.name, (low, high), f"The constraint {quoted(text)}")

    def _narrow(self, name: str, limits: Limits, source: str) -> None:
        before = self.limits.get(name, UNBOUNDED)
        self.limits[name] = low, high = max(limits[0], before[0]), min(limits[1], before[1])
        if low > high:
            raise SteadfitError(f"{source} leaves {quoted(name)} no value.")

    def _by_name(self, given: Any, source: str) -> dict[str, Any]:
        """Return a setting as a dict, with each name spelt as the formula spells it."""
        if given is None:
            return {}
        if not isinstance(given, Mapping | pd.Series):
            raise SteadfitError(
                source + " must be a dict by parameter name, with keys from "
                f"{listed(self.equation.parameters)}."
            )
        each = [
            (known_parameters(n, self.equation, source, self.named), v) for n, v in given.items()
        ]
        # What is said of one level overrides what is said of all.
        each.sort(key=lambda entry: len(entry[0]) == 1)
        return {name: value for names, value in each for name in names}

    def _numbers(self, given: Any, source: str) -> dict[str, Any]:
        """Return `start` or `fixed` as checked numbers by name, each perhaps a dict by group."""
        found: dict[str, Any] = {}
        for name, value in self._by_name(given, source).items():
            if isinstance(value, Mapping | pd.Series) and len(value) and name not in self.named:
                found[name] = {
                    group_name(key): _number(one, name, source) for key, one in value.items()
                }
            else:
                found[name] = _number(value, name, source)
        return found


def _as_plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_plain(one) for key, one in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _number(value: Any, name: str, source: str) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise SteadfitError(
            source + f" must give {quoted(name)} a finite number, not {quoted(value)}."
        )
    return float(value)


def fit_ranges(given: Any, equation: Equation) -> dict[str, Limits]:
    if not (given is None or isinstance(given, Mapping)):
        raise SteadfitError(_FIT_RANGE + " must be a dict by column, such as {'t': (2, 40)}.")
    return {
        find_column(name, equation.columns, _FIT_RANGE): _interval(name, pair, _FIT_RANGE)
        for name, pair in (given or {}).items()
    }


def _interval(name: str, pair: Any, source: str) -> Limits:
    try:
        low, high = pair
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low <= high and low < math.inf and high > -math.inf):
        raise SteadfitError(
            source + f" must give {quoted(name)} a lower and an upper bound, in that "
            f"order and with None for no bound, not {quoted(pair)}."
        )
    return low, high
