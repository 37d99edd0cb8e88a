"""The bounds and inequality constraints that each group of a mixed-effects model must keep."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, evaluate, parameter
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.specification import Specification

# A step ends this many standard errors inside a constraint, beyond which the curve is NaN. It ends
# just outside a bound, to which the value is then clipped.
_INSIDE_CONSTRAINT, _INSIDE_BOUND = 0.01, -1e-9
_SWEEPS = 3


@dataclass(frozen=True)
class Inequalities:
    """Expressions that must not be negative, each with the clearance that a step leaves it."""

    curve: Curve
    roles: ParameterRoles
    margins: dict[Node, float]

    @classmethod
    def of(cls, spec: Specification, roles: ParameterRoles) -> Self:
        curve, margins = spec.curve, dict.fromkeys(spec.inequalities.values(), _INSIDE_CONSTRAINT)
        for at in np.flatnonzero(~roles.shared & ~curve.given):
            node, lower, upper = parameter(curve.parameters[at]), curve.lower[at], curve.upper[at]
            if lower > (0 if roles.logs[at] else -np.inf):
                margins[node - float(lower)] = _INSIDE_BOUND
            if upper < np.inf:
                margins[float(upper) - node] = _INSIDE_BOUND
        return cls(curve, roles, margins)

    def restrain(
        self, values: Array, offsets: Array, root: Array, step: Array, variance: float
    ) -> tuple[Array, Array]:
        """Return the nearest step that keeps the inequalities, as linearised at `values`.

        The values would move by `offsets` (groups, p), plus `root` (groups, p, r) times `step`
        (groups, r). Also return what the Lagrange multipliers add to each group's score. This is
        Hildreth's method, which projects onto one inequality at a time.
        """
        params, reaction = self.roles.params(values), np.zeros_like(values)
        named, blank = self.curve.by_name(params), np.zeros(len(values))
        multipliers = dict.fromkeys(self.margins, blank)
        for node in [*self.margins] * min(len(self.margins), _SWEEPS):
            nodes = node, *gradient(node, self.curve.parameters)
            margin, *each = (evaluate(one, named, {}) + blank for one in nodes)
            slopes = np.transpose(each) * self.roles.slopes(params)
            normal = np.einsum("gp,gpr->gr", slopes, root)
            size = np.vecdot(normal, normal)
            after = margin + np.vecdot(slopes, offsets) + np.vecdot(normal, step)
            lack = self.margins[node] * np.sqrt(size * variance) - after
            change = np.fmax(np.where(size > 0, lack / size, 0), -multipliers[node])
            multipliers[node] = multipliers[node] + change
            step, reaction = step + change[:, None] * normal, reaction + change[:, None] * slopes
        return step, reaction
