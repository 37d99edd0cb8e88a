"""The priors as a penalty on the deviance, with its derivatives in the parameters."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, evaluate, parameter, substitute
from steadfit.formula.language.priors import VALUE
from steadfit.formula.specification import Specification


@dataclass(frozen=True)
class PriorCost:
    """The cost of a fit's priors. Its `n_groups` share that of the `common` parameters equally."""

    spec: Specification
    common: Collection[str] = ()
    n_groups: int = 1

    @property
    def count(self) -> float:
        """Return how many priors fall to one group."""
        return sum(share for share, _ in self._terms)

    @cached_property
    def _terms(self) -> list[tuple[float, list[Node]]]:
        """Each prior's share in a group, and nodes for its cost, slope, curvature and gradient.

        The slope and curvature are on the prior's own scale, and the gradient is that scale's.
        """
        spec, found = self.spec, []
        for name, prior in spec.priors.items():
            node = spec.resolved(parameter(name))
            slope = gradient(prior.cost, [VALUE])[0] * prior.stretch
            least = float(evaluate(prior.cost, {VALUE.name: prior.centre}, {}))
            parts = [prior.cost - least, slope, gradient(slope, [VALUE])[0] * prior.stretch]
            parts += [one / prior.stretch for one in gradient(node, spec.curve.parameters)]
            share = 1 / self.n_groups if node.parameters <= {*self.common} else 1.0
            found.append((share, [substitute(part, {VALUE: node}) for part in parts]))
        return found

    def at(self, params: Array) -> tuple[Array, Array, Array]:
        """Return the cost in each group, minus half its gradient, and half its Hessian."""
        named, blank = self.spec.curve.by_name(params), np.zeros(len(params))
        total, pull = blank.copy(), np.zeros(params.shape)
        hessian = np.zeros((*params.shape, params.shape[1]))
        for share, parts in self._terms:
            cost, slope, curvature, *each = (evaluate(part, named, {}) + blank for part in parts)
            along = np.transpose(each)
            total += share * cost
            pull -= share / 2 * slope[:, None] * along
            # A heavy tail is not convex, and gives no information.
            weight = share / 2 * np.maximum(curvature, 0)
            hessian += weight[:, None, None] * along[:, None] * along[..., None]
        return total, pull, hessian
