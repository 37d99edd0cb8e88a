"""What each of thousands of changes to a fitted form would gain, to first order.

A change that adds `effect × piece` to the curve gains what a regression of the misses on it would,
once the form's own parameters have adapted. This is Rao's score test, and one product of matrices
gives it for a whole shelf of pieces.
"""

from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.expressions.forms import BRACKET, WAVES, Free, Path, Term, Terms
from steadfit.formula.discovery.expressions.library import Bends, TermShelf
from steadfit.formula.discovery.expressions.variables import (
    Variables,
    function_slope,
    function_value,
)
from steadfit.formula.discovery.scoring import Target

_INDEPENDENT = 1e-11  # Of a direction's squared length. Less than this is rounding.
_WORST_RATIO = 20.0


class SumSite(NamedTuple):
    path: Path
    function: str | None  # that holds the sum
    effect: Array  # on the weighted curve, of adding 1 to it


class TermSite(NamedTuple):
    path: Path
    position: int
    term: Term
    effect: Array  # on the weighted curve, of adding 1 to the term's logarithm


class Gains(NamedTuple):
    """Arrays (2, pieces): first with the form's exponents as they are, and then with them free."""

    pull: Array
    stiffness: Array
    cost: Array  # (2, 1): what is left without any piece

    @property
    def weights(self) -> Array:
        return self.pull / self.stiffness

    def left(self, weights: Array | None = None) -> Array:
        """The cost that remains if each piece has this weight, or its best."""
        weights = self.weights if weights is None else weights
        found = self.cost - weights * (2 * self.pull - weights * self.stiffness)
        return np.fmax(np.where(np.isfinite(found), found, self.cost), 1e-12 * self.cost)


class Screen:
    def __init__(self, terms: Terms, variables: Variables, target: Target) -> None:
        self.variables = variables
        self.sums: list[SumSite] = []
        self.terms: list[TermSite] = []
        self._own: list[Array] = []
        self._further: list[Array] = []
        curve = self._visit(terms, (), None, target.weight)
        self.whole = target.weight * curve
        self.misses = target.weight * target.y - self.whole
        # A factor's logarithm explains the logarithm of the ratio, however large that is.
        ratio = np.nan_to_num(target.y / curve, nan=1)
        logs = np.log(ratio.clip(1 / _WORST_RATIO, _WORST_RATIO))
        self.log_misses = np.where(ratio > 0, self.whole * logs, self.misses)
        own = _basis(self._own, np.empty((0, len(curve))))
        self._basis, self._n_own = np.vstack([own, _basis(self._further, own)]), len(own)

    def gains(self, effect: Array, shelf: TermShelf | Bends, misses: Array | None = None) -> Gains:
        misses, basis = self.misses if misses is None else misses, self._basis
        absorbed = basis @ misses
        left = np.array([misses - absorbed[:k] @ basis[:k] for k in (self._n_own, len(basis))])
        products = (np.vstack([left, basis]) * effect) @ shelf.values.T
        length, overlaps = shelf.squares @ effect**2, products[2:] ** 2
        own = length - overlaps[: self._n_own].sum(axis=0)
        stiffness = np.array([own, own - overlaps[self._n_own :].sum(axis=0)])
        stiffness[~(stiffness > _INDEPENDENT * length)] = np.nan
        return Gains(products[:2], stiffness, (left**2).sum(axis=1, keepdims=True))

    def _visit(self, terms: Terms, path: Path, function: str | None, effect: Array) -> Array:
        variables, total = self.variables, np.zeros(len(effect))
        self.sums.append(SumSite(path, function, effect))
        for i, term in enumerate(terms):
            bare = variables.term_value(Term(term.weight, term.powers))
            insides = [variables.value(factor.inner) for factor in term.factors]
            bases = [
                function_value(f.function, u) for f, u in zip(term.factors, insides, strict=True)
            ]
            parts = [base ** float(f.power) for f, base in zip(term.factors, bases, strict=True)]
            value = bare * np.prod(parts, axis=0)
            total, own = total + value, effect * value
            self._own.append(own)
            if i or function != BRACKET or term.factors:
                self.terms.append(TermSite(path, i, term, own))
            for j in variables.loose(term):
                if type(term.powers[j]) is Free:
                    self._own.append(own * variables.logs[j])
                elif function not in WAVES:
                    self._further.append(own * variables.logs[j])
            for j, (name, inner, power) in enumerate(term.factors):
                others = effect * bare * np.prod(parts[:j] + parts[j + 1 :], axis=0)
                slope = power * bases[j] ** (power - 1) * function_slope(name, insides[j])
                self._visit(inner, (*path, i, j), name, _finite(others * slope))
                if type(power) is Free:
                    self._own.append(own * np.log(np.abs(bases[j])))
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
    _, strengths, found = np.linalg.svd(rows - rows @ known.T @ known, full_matrices=False)
    return found[strengths**2 > _INDEPENDENT**1.5]
