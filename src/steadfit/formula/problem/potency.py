"""Relative potency: how many times as strong as the reference a sample is.

It has a meaning only if the curves are parallel, that is, the same but for the scale of the dose.
"""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import column, evaluate, parameter


class DoseScale(NamedTuple):
    """A parameter that only scales the dose: as x/p with `power` −1, or as p·x with 1."""

    name: str
    power: int

    @classmethod
    def of(cls, equation: Equation, fixed: Collection[str] = ()) -> Self:
        """Find the parameter, not among those `fixed`, for which x·∂f/∂x = ±p·∂f/∂p everywhere.

        A few arbitrary points are enough to show that.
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
        """Return the potencies for that parameter's ratios and intervals, shape (3, groups)."""
        return ratios if self.power > 0 else 1 / ratios[[0, 2, 1]]
