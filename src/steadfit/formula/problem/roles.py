"""Which parameters the groups share, which are random, and which each group has for itself."""

import re
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import column, evaluate, parameter
from steadfit.formula.settings import FormulaSettings, name_list
from steadfit.formula.specification import Specification, known_parameters

_LOGARITHM = re.compile(r"\s*(?:log|ln)\((.*)\)\s*")


class ParameterRoles(NamedTuple):
    """Masks (p,) of the random and the shared parameters, and of those that are log-normal."""

    random: Array
    shared: Array
    logs: Array

    @property
    def own(self) -> Array:
        return ~(self.random | self.shared)

    def count_own(self, curve: Curve) -> int:
        """Return how many parameters are fitted separately for each group, but at least 1."""
        return max(int(self.own.sum() - curve.given.sum()), 1)

    def params(self, values: Array) -> Array:
        """Undo the log transform: exponentiate the `values` of the log-normal parameters."""
        return np.where(self.logs, np.exp(values), values)

    def values(self, params: Array) -> Array:
        """Return the parameters, with each log-normal one replaced by its logarithm."""
        return np.where(self.logs, np.log(np.abs(params)), params)

    def slopes(self, params: Array) -> Array:
        """Return d(parameter)/d(value) for the log transform: p if it is log-normal, or else 1."""
        return np.where(self.logs, params, 1.0)


def assign_roles(spec: Specification) -> ParameterRoles:
    """Return which parameters are random, shared or each group's own.

    A random one is log-normal if it is named as log(p), or has a lower bound of zero.
    """
    if not spec.curve.parameters:
        raise SteadfitError("Every parameter is fixed, so the groups have nothing to fit.")
    curve, shared, source = spec.curve, _shared_parameters(spec), setting("random")
    names = random_parameters(spec.equation, spec.settings)
    if clash := [name for name in names if name in spec.fixed or name in curve.named(shared)]:
        raise SteadfitError(
            source + f" names {listed(clash)}, which is also shared or fixed. Choose one."
        )
    random, logs = curve.among(names), curve.among([name for name in names if names[name]])
    # A group that has a single level can tell nothing of the others.
    between = (one for one in spec.equation.treatments if one.between_groups)
    levels = [own for one in between for name in one.parameters for own in one.names(name)]
    shared = shared | (curve.among([*levels, *spec.contrasts]) & ~random & ~curve.given)
    return ParameterRoles(random, shared, logs | (random & (curve.lower == 0)))


def random_names(settings: FormulaSettings) -> dict[str, bool]:
    """Return the names in `random`, each with whether it is written as a logarithm."""
    matches = [(n, _LOGARITHM.fullmatch(n)) for n in name_list("random", settings.random)]
    return {(match[1] if match else name).strip(): bool(match) for name, match in matches}


def random_parameters(equation: Equation, settings: FormulaSettings) -> dict[str, bool]:
    """Return each random parameter, with whether it is named as log(p)."""
    return {
        own: is_log
        for name, is_log in random_names(settings).items()
        for own in known_parameters(name, equation, setting("random"))
    }


def _shared_parameters(spec: Specification) -> Array:
    """Return a mask (p,) of the parameters that have one value in all groups.

    By default, differential equations share every parameter but their initial values.
    """
    equation, settings, given = spec.equation, spec.settings, spec.curve.named(spec.curve.given)
    source = setting("shared")
    written = shared_names(equation, settings)
    names = [own for name in written for own in known_parameters(name, equation, source)]
    is_default = settings.shared is None and settings.random is None and not settings.parallel
    if is_default and (rates := equation.rates) and equation.right:
        initial = frozenset[str]().union(*(node.parameters for node in rates.initial))
        own = initial.difference(*(node.parameters for node in (*rates.rates, equation.right)))
        names = [name for name in equation.parameters if name not in own and name not in given]
    if clash := [name for name in given if name in names]:
        raise SteadfitError(f"{listed(clash)} is both shared and fixed for each group. Choose one.")
    for name, expression in spec.eliminated.items():
        if name in names:  # What a constraint put in its place is shared instead.
            if others := expression.parameters & set(equation.parameters) - set(names):
                raise SteadfitError(
                    f"A constraint ties {quoted(name)} to {listed(sorted(others))}, so share "
                    "those too."
                )
            names += expression.parameters
    return spec.curve.among(names)


def shared_names(equation: Equation, settings: FormulaSettings) -> list[str]:
    """Return the names in `shared` or, with `parallel`, all free parameters but the dose scale."""
    if not settings.parallel:
        return name_list("shared", settings.shared)
    if settings.formula is None:
        raise SteadfitError(
            setting("parallel", True) + ' needs a formula, such as "value = hill(dose)".'
        )
    fixed = settings.fixed or {}
    own = DoseScale.of(equation, fixed).name
    return [name for name in equation.parameters if name != own and name not in fixed]


class DoseScale(NamedTuple):
    """A parameter p, such as the EC50, that enters only as x/p (`power` −1) or p·x (`power` 1).

    Dose–response curves that differ only in p are parallel, and so have a relative potency: how
    many times as strong as the reference a sample is.
    """

    name: str
    power: int

    @classmethod
    def of(cls, equation: Equation, fixed: Collection[str] = ()) -> Self:
        """Find the parameter that only scales the dose, among those not `fixed`, or raise an error.

        Such a parameter p has x·∂f/∂x = ±p·∂f/∂p everywhere, which is tested at a few random
        points.
        """
        names = [name for name in equation.parameters if name not in fixed]
        if equation.right is not None and len(equation.columns) == 1:
            points = np.random.default_rng(0).uniform(0.5, 1.5, (len(equation.parameters) + 1, 4))
            dose = {equation.columns[0]: points[0]}
            values = dict(zip(equation.parameters, points[1:], strict=True))
            leaves = [column(*dose), *map(parameter, names)]
            slopes = gradient(equation.right, leaves)
            along, *each = (
                evaluate(leaf * slope, values, dose)
                for leaf, slope in zip(leaves, slopes, strict=True)
            )
            for name, own in zip(names, each, strict=True):
                for power in (-1, 1):
                    if np.any(along) and np.allclose(power * own, along, 1e-9, 0):
                        return cls(name, power)
        raise SteadfitError(
            "A potency needs a formula of one column in which a parameter only scales the dose, as "
            "ec50 does in hill(dose)."
        )

    def potencies(self, ratios: Array) -> Array:
        """Convert this parameter's ratios and their intervals (3, groups) to relative potencies."""
        return ratios if self.power > 0 else 1 / ratios[[0, 2, 1]]
