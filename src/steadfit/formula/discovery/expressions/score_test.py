"""What each of thousands of changes to a fitted form would gain, to first order.

A change that adds `effect × piece` to the curve gains what a regression of the misses on it would,
once the form's own parameters have adapted. This is Rao's score test, and one product of matrices
gives it for a whole shelf of pieces.
"""

from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.forms import BRACKET, WAVES, Free, Path, Term, Terms
from steadfit.formula.discovery.expressions.library import Basis, Modulations
from steadfit.formula.discovery.expressions.variables import (
    Variables,
    function_derivative,
    function_value,
)

_INDEPENDENT = 1e-11  # Of a direction's squared length. Less than this is rounding.
_WORST_RATIO = 20.0


class SumSite(NamedTuple):
    path: Path
    function: str | None  # that holds the sum
    sensitivity: Array  # on the weighted curve, of adding 1 to it


class TermSite(NamedTuple):
    path: Path
    position: int
    term: Term
    sensitivity: Array  # on the weighted curve, of adding 1 to the term's logarithm


class ScoreStatistics(NamedTuple):
    """Arrays (2, pieces): first with the form's exponents as they are, and then with them free."""

    gradient: Array
    hessian: Array
    cost: Array  # (2, 1): what is left without any piece

    @property
    def weights(self) -> Array:
        return self.gradient / self.hessian

    def remaining_cost(self, weights: Array | None = None) -> Array:
        """The cost that remains if each piece has this weight, or its best."""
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
        self, sensitivity: Array, basis_set: Basis | Modulations, residuals: Array | None = None
    ) -> ScoreStatistics:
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
        self.sums.append(SumSite(path, function, sensitivity))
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
                self.terms.append(TermSite(path, i, term, own))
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
    """Orthonormal rows that span what these directions add to the `known` ones."""
    if not directions:
        return known[:0]
    rows = _finite(np.array(directions))
    rows = _finite(rows / np.abs(rows).max(axis=1, keepdims=True))
    rows = _finite(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    _, singular_values, found = np.linalg.svd(rows - rows @ known.T @ known, full_matrices=False)
    return found[singular_values**2 > _INDEPENDENT**1.5]
