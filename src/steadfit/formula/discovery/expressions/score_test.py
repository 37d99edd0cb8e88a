"""Rao's score test of thousands of additions to a fitted form, without fitting any of them.

Adding `sensitivity × atom` to the curve gains, to first order, what a regression of the residuals
on it would gain once the form's own parameters have adapted. One product of matrices gives that for
a whole basis of atoms.
"""

from typing import Any, NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.forms import BRACKET, WAVES, Free, Path, Term, Terms
from steadfit.formula.discovery.expressions.library import Basis
from steadfit.formula.discovery.expressions.variables import (
    Variables,
    function_derivative,
    function_value,
)

_INDEPENDENT = 1e-11  # A smaller share of a direction's squared length is only rounding.
_WORST_RATIO = 20.0


class SumSite(NamedTuple):
    path: Path
    sensitivity: Array  # This is the derivative of the weighted curve by the sum.


class TermSite(NamedTuple):
    path: Path
    position: int
    sensitivity: Array  # This is the derivative of the weighted curve by the term's logarithm.


class ScoreStatistics(NamedTuple):
    """The gradient and Hessian (2, atoms) of each atom's weight, with exponents fixed and free."""

    gradient: Array
    hessian: Array
    cost: Array  # (2, 1): the sum of squares without any atom

    @property
    def weights(self) -> Array:
        return self.gradient / self.hessian

    def remaining_cost(self, weights: Array | None = None) -> Array:
        """Return the sum of squares that remains if each atom has this weight, or its best."""
        weights = self.weights if weights is None else weights
        found = self.cost - weights * (2 * self.gradient - weights * self.hessian)
        return np.fmax(np.where(np.isfinite(found), found, self.cost), 1e-12 * self.cost)


class ScoreTest:
    def __init__(self, terms: Terms, variables: Variables, target: Target) -> None:
        self.variables = variables
        self.sums: list[SumSite] = []
        self.terms: list[TermSite] = []
        self._jacobian: list[Array] = []
        self._exponent_jacobian: list[Array] = []
        curve = self._visit(terms, (), None, target.weight)
        self.whole = target.weight * curve
        self.residuals = target.weight * target.y - self.whole
        # A factor's logarithm explains the logarithm of the ratio, however large that is.
        ratio = np.nan_to_num(target.y / curve, nan=1)
        logs = np.log(ratio.clip(1 / _WORST_RATIO, _WORST_RATIO))
        self.log_residuals = np.where(ratio > 0, self.whole * logs, self.residuals)
        own = _basis(self._jacobian, np.empty((0, len(curve))))
        self._basis, self._rank = np.vstack([own, _basis(self._exponent_jacobian, own)]), len(own)

    def statistics(
        self, sensitivity: Array, basis_set: Basis[Any], residuals: Array | None = None
    ) -> ScoreStatistics:
        """Return the score statistics for adding each atom of a basis at one site."""
        residuals, basis = self.residuals if residuals is None else residuals, self._basis
        absorbed = basis @ residuals
        left = np.array([residuals - absorbed[:k] @ basis[:k] for k in (self._rank, len(basis))])
        products = (np.vstack([left, basis]) * sensitivity) @ basis_set.values.T
        length, overlaps = basis_set.squares @ sensitivity**2, products[2:] ** 2
        own = length - overlaps[: self._rank].sum(axis=0)
        hessian = np.array([own, own - overlaps[self._rank :].sum(axis=0)])
        hessian[~(hessian > _INDEPENDENT * length)] = np.nan
        return ScoreStatistics(products[:2], hessian, (left**2).sum(axis=1, keepdims=True))

    def _visit(self, terms: Terms, path: Path, function: str | None, sensitivity: Array) -> Array:
        variables, total = self.variables, np.zeros(len(sensitivity))
        self.sums.append(SumSite(path, sensitivity))
        for i, term in enumerate(terms):
            bare = variables.term_value(Term(term.weight, term.powers))
            insides = [variables.value(factor.inner) for factor in term.factors]
            bases = [
                function_value(f.function, u) for f, u in zip(term.factors, insides, strict=True)
            ]
            parts = [base ** float(f.power) for f, base in zip(term.factors, bases, strict=True)]
            value = bare * np.prod(parts, axis=0)
            total, own = total + value, sensitivity * value
            self._jacobian.append(own)
            if i or function != BRACKET or term.factors:
                self.terms.append(TermSite(path, i, own))
            for j in variables.fittable_columns(term):
                if type(term.powers[j]) is Free:
                    self._jacobian.append(own * variables.logs[j])
                elif function not in WAVES:
                    self._exponent_jacobian.append(own * variables.logs[j])
            for j, (name, inner, power) in enumerate(term.factors):
                others = sensitivity * bare * np.prod(parts[:j] + parts[j + 1 :], axis=0)
                slope = power * bases[j] ** (power - 1) * function_derivative(name, insides[j])
                self._visit(inner, (*path, i, j), name, _finite(others * slope))
                if type(power) is Free:
                    self._jacobian.append(own * np.log(np.abs(bases[j])))
        return total


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _basis(directions: list[Array], known: Array) -> Array:
    """Return orthonormal rows that span what these directions add to the `known` ones."""
    if not directions:
        return known[:0]
    rows = _finite(np.array(directions))
    rows = _finite(rows / np.abs(rows).max(axis=1, keepdims=True))
    rows = _finite(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    _, singular_values, found = np.linalg.svd(rows - rows @ known.T @ known, full_matrices=False)
    return found[singular_values**2 > _INDEPENDENT**1.5]
