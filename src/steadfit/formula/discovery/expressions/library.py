"""The library of basis functions that a form is built from, and sparse regression on them."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import combinations, product
from typing import Generic, TypeVar

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.fitting import Variables, function_value
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    EXPONENTS,
    FUNCTIONS,
    NEARLY_LINEAR,
    Factor,
    Free,
    Term,
    Terms,
    form_size,
    monomial_complexity,
    primitive_powers,
    wave_complexity,
)

_MONOMIALS = 2000  # With four columns, this holds all whose exponents are ±1 or ±2.
_PLACES, _WIDTHS = np.linspace(0.04, 0.96, 12), (0.025, 0.08, 0.25)
# The numbers of frequencies to try, a quarter turn apart: along the only column, along each of
# several columns, along a product of columns, and along each of two columns in one wave.
_QUARTERS_ALONE, _QUARTERS_EACH, _QUARTERS_OF_PRODUCT, _QUARTERS_ACROSS = 1000, 120, 36, 8
_PRODUCTS = 72
_RATES, _SHARES = np.geomspace(0.08, 25, 12), np.array([0.1, 0.25, 0.45, 0.65, 0.8, 0.92, 0.98])
# Each entry (f, p, sign, q) stands for the function f(sign × rate × x^p)^q of one column x.
_PROFILES = (
    *((name, 1.0, 1, power) for name in ("sin", "cos") for power in (1.0, 2.0)),
    *((name, 1.0, 1, 1.0) for name in ("exp", "rise", "tanh", "atan", "log", "log1p")),
    *(("exp", inner, -1, 1.0) for inner in (1.0, 2.0, -1.0)),
    ("expm1", 1.0, 1, -1.0),
)
_PROFILE_RATES = np.geomspace(0.4, 24, 28)
#: The argument at which each function first reaches a zero, a pole or the end of its domain.
_EDGES = {"asin": 1, "tan": math.pi / 2, "sin": math.pi, "cos": math.pi / 2}

#: The function, the monomial's exponents and the rate of a smooth factor f(rate × monomial).
Modulation = tuple[str, tuple[float, ...], float]
Atom = TypeVar("Atom", Term, Modulation)
#: The powers of the target that may be a sum of monomials. Zero stands for its logarithm.
TRANSFORMS = (1.0, -1.0, 2.0, -2.0, 0.0, 0.5, -0.5)
_BEAM, _BRANCHES, _SUMS_KEPT = 32, 6, 2
_FEW, _MOST_CANDIDATES = 3, 36


class Basis(Generic[Atom]):
    """Candidate basis functions (`atoms`), with their values (atoms, n) and complexity penalties.

    An atom that is zero in every row, or whose squares overflow, is left out.
    """

    def __init__(self, atoms: Sequence[Atom], values: Array, complexities: Array) -> None:
        squares = values * values
        usable = np.flatnonzero((squares.sum(axis=1) < np.inf) & values.any(axis=1))
        self.atoms: list[Atom] = [atoms[i] for i in usable.tolist()]
        self.values, self.squares = values[usable], squares[usable]
        self.complexities = complexities[usable]

    def combine(self: "Basis[Term]", members: Sequence[int], weights: Array) -> Terms:
        """Return the weighted sum of the atoms at the positions `members`."""
        return tuple(self.atoms[i].scale(w) for i, w in zip(members, weights.tolist(), strict=True))


class Library:
    """The sets of candidate basis functions for a search, each computed when first needed."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.profiles = cache(self._profiles)
        self.modulations = lru_cache(maxsize=96)(self._modulations)

    @cached_property
    def monomials(self) -> Basis[Term]:
        found: list[tuple[float, tuple[float, ...]]] = [(0.0, ())]
        for values in self.variables.values:
            allowed = [p for p in EXPONENTS if np.isfinite(values**p).all()]
            # Squaring the complexities puts several common exponents before a rare one.
            longer = [(c + EXPONENTS[p] ** 2, (*ps, p)) for c, ps in found for p in allowed]
            found = sorted(longer)[:_MONOMIALS]
        powers = np.array([powers for _, powers in found])
        values = np.ones((len(found), self.variables.values.shape[1]))
        for exponents, column in zip(powers.T, self.variables.values, strict=True):
            distinct, which = np.unique(exponents, return_inverse=True)
            values *= (column ** distinct[:, None])[which]
        complexities = np.array([monomial_complexity(powers) for _, powers in found])
        return Basis([Term(1.0, powers) for _, powers in found], values, complexities)

    @cached_property
    def features(self) -> Basis[Term]:
        """Return exponentials, Gaussian bumps and logistic steps in each column, and logarithms."""
        no_powers, positions = self.variables.no_powers, range(len(self.variables))
        atoms = [Term(1.0, no_powers, (f,)) for i in positions for f in self._features_along(i)]
        ratios = [m for m in self._products if m == primitive_powers(m)]
        atoms += [Term(1.0, no_powers, (Factor("log", (Term(1.0, powers),)),)) for powers in ratios]
        values = np.array([self.variables.term_value(atom) for atom in atoms])
        return Basis(atoms, values, np.array([form_size((atom,)).complexity for atom in atoms]))

    @cached_property
    def waves(self) -> Basis[Term]:
        inners, angles, complexities = [], [], []
        for monomials, rates in self._wave_numbers():
            angles.append(rates @ np.array([self.variables.monomial(m) for m in monomials]))
            inners += [tuple(map(Term, row, monomials)) for row in rates.tolist()]
            complexity = sum(map(monomial_complexity, monomials)) + 8 * (len(monomials) - 1)
            complexities.append(complexity + wave_complexity(rates).sum(axis=1))
        turned, no_powers = np.concatenate(angles).astype(np.float32), self.variables.no_powers
        atoms = [
            Term(1.0, no_powers, (Factor(f, inner),)) for f in ("sin", "cos") for inner in inners
        ]
        values = np.concatenate([np.sin(turned), np.cos(turned)])
        return Basis(atoms, values.astype(float), np.tile(np.concatenate(complexities), 2))

    @cached_property
    def _products(self) -> list[tuple[float, ...]]:
        """Return the exponents of the simplest products and ratios of columns."""
        single = [self.variables.column_powers(i) for i in range(len(self.variables))]
        plain = [p.powers for p in self.monomials.atoms if set(p.powers) <= {-1, 0, 1}]
        return [powers for powers in plain if any(powers) and powers not in single][:_PRODUCTS]

    def _features_along(self, position: int) -> Iterator[Factor]:
        values, x = self.variables.values[position], self.variables.column_powers(position)
        no_powers, span = self.variables.no_powers, float(np.ptp(values))
        for rate in (-40, -12, -4, -1.5, 1.5, 4, 12):
            yield Factor("exp", (Term(rate / span, x),))
        if self.variables.positive[position]:
            yield Factor("log", (Term(1.0, x),))
        for place, share in product(np.quantile(values, _PLACES).tolist(), _WIDTHS):
            width = share * span
            distance = Factor(BRACKET, (Term(1.0, x), Term(-place, no_powers)), 2.0)
            yield Factor("exp", (Term(-0.5 / width**2, no_powers, (distance,)),))
            fall = Factor("exp", (Term(-2 / width, x), Term(2 * place / width, no_powers)))
            yield Factor(BRACKET, (Term(1.0, no_powers), Term(1.0, no_powers, (fall,))), -1.0)

    def _wave_numbers(self) -> Iterator[tuple[list[tuple[float, ...]], Array]]:
        """Yield the frequency grids for trial sinusoids, in columns, their products and pairs.

        Each item is the monomials in the wave's argument, and angular frequencies (waves,
        monomials).
        """
        variables, quarter = self.variables, math.pi / 2
        count, steps = len(variables), quarter / np.ptp(variables.values, axis=1)
        most = min(_QUARTERS_ALONE if count == 1 else _QUARTERS_EACH, 2 * variables.values.shape[1])
        for i, values in enumerate(variables.values):
            nyquist = 2 * len(np.unique(values))
            yield [variables.column_powers(i)], steps[i] * np.arange(1, min(most, nyquist))[:, None]
        squares = [variables.column_powers(i, 2.0) for i in range(count)]
        for powers in [*self._products, *squares]:
            if reach := np.quantile(np.abs(variables.monomial(powers)), 0.9):
                quarters = _QUARTERS_EACH if count <= 2 else _QUARTERS_OF_PRODUCT
                yield [powers], quarter / reach * np.arange(1, min(quarters, most))[:, None]
        along = np.arange(1, _QUARTERS_ACROSS + 1) * 1.5
        grid = np.array(list(product(along, [*along, *-along])))
        for i, j in combinations(range(count), 2):
            yield [variables.column_powers(i), variables.column_powers(j)], grid * steps[[i, j]]

    def _profiles(self, position: int) -> Basis[Term]:
        """Return basis functions x^p·f(rate·x^q) of one column, to match against a power series."""
        variables, atoms, rows = self.variables, [], []
        for function, inner, sign, power in _PROFILES:
            x = variables.column_powers(position, inner)
            g = variables.monomial(x)
            rates = sign * _PROFILE_RATES / np.abs(g).max()
            values = function_value(function, rates[:, None] * g) ** power
            for outer in (variables.column_powers(position, p) for p in (0.0, 1.0, -1.0, 2.0, 0.5)):
                rows.append(values * variables.monomial(outer))
                factors = (Factor(function, (Term(rate, x),), power) for rate in rates.tolist())
                atoms += [Term(1.0, outer, (factor,)) for factor in factors]
        return Basis(atoms, np.concatenate(rows), np.zeros(len(atoms)))

    def _modulations(self, direction: tuple[float, ...]) -> Basis[Modulation]:
        """Return the logs of trial factors f(rate·m^p). Monomial m has exponents `direction`."""
        atoms, rows, complexities = [], [], []
        for power in (1, -1, 2, -2, 0.5, -0.5, 3):
            powers = tuple(p * power + 0.0 for p in direction)
            g = self.variables.monomial(powers)
            if not np.isfinite(g).all() or not g.any():
                continue
            sizes = np.sort(np.abs(g[g != 0]))
            for function in FUNCTIONS if abs(power) == 1 else (BRACKET,):
                rates, logs = _log_modulations(function, g, sizes)
                rows.append(logs)
                atoms += [(function, powers, rate) for rate in rates.tolist()]
                complexity = FUNCTIONS[function].complexity + monomial_complexity(powers)
                complexities += [complexity] * len(rates)
        return Basis(atoms, np.concatenate(rows), np.array(complexities))


def _log_modulations(function: str, g: Array, sizes: Array) -> tuple[Array, Array]:
    """Return a grid of rates, and log|f(rate × g)| for each, to score f as a factor of a term.

    `g` is a monomial's values, and `sizes` the nonzero |g| in order. For a bracket, f(u) is 1 + u.
    A function that is nearly u for small u, such as sin u, is divided by u.
    """
    usual, below, above = _RATES / sizes[len(sizes) // 2], _SHARES / sizes[-1], _SHARES * sizes[0]
    if function == BRACKET:
        rates = np.concatenate([usual, below, -below, -1 / above])
    elif function == "log":
        rates = np.concatenate([below, 1 / above])
    elif function == "exp":  # It needs no grid, as its logarithm is the monomial itself.
        rates = usual[:0]
    else:
        rates = _EDGES[function] * below if function in _EDGES else usual
    inside = rates[:, None] * g
    values = 1 + inside if function == BRACKET else function_value(function, inside)
    if function in NEARLY_LINEAR:
        values = np.where(inside == 0, 1, values / inside)
    logs = np.log(np.abs(values))
    usable = np.isfinite(logs).all(axis=1) & ((values > 0).all(axis=1) | (values < 0).all(axis=1))
    return rates[usable], logs[usable]


def power_law_envelope(variables: Variables, y: Array) -> Term:
    """Return the power law that fits |y|, by linear regression on a log–log scale."""
    columns, rows = np.flatnonzero(variables.positive), y != 0
    design = np.vstack([np.ones(len(y)), variables.logs[columns]])
    level, *slopes = np.linalg.lstsq(design.T[rows], np.log(np.abs(y[rows])))[0].tolist()
    powers = dict(zip(columns.tolist(), map(Free, slopes), strict=True))
    return Term(float(np.exp(level)), tuple(powers.get(i, 0.0) for i in range(len(variables))))


@np.errstate(all="ignore")
def sparse_regression(power: float, library: Library, target: Target, most: int) -> list[Terms]:
    """Return forms in which y to this `power` (log y for 0) is a sum of a few monomials.

    The transformed target is linear in the weights, so terms can be chosen from thousands with no
    nonlinear fit. Orthogonal least squares finds sums of up to `most` terms, and backward
    elimination adds some that are slightly longer.
    """
    unit = float(np.median(target.y)) if power != 1 else 1.0
    ratios = target.y / unit
    rows = ratios > 0 if power != 1 else np.ones(len(ratios), bool)
    if not unit or rows.mean() < 0.8:  # Noise may take a few readings past zero, but not many.
        return []
    ratios = np.where(rows, ratios, 1)
    transformed = ratios**power if power else np.log(ratios)
    weight = rows * target.weight * ratios ** (1 - power)
    sums = list(_orthogonal_least_squares(library.monomials, transformed * weight, weight, most))
    if len(library.variables) > 1 and most > _FEW:
        sums += _backward_elimination(library.monomials, transformed * weight, weight, most + _FEW)
    if power == 1:
        return sums
    function, outer = (BRACKET, 1 / power) if power else ("exp", 1.0)
    no_powers = library.variables.no_powers
    return [(Term(unit, no_powers, (Factor(function, inner, outer),)),) for inner in sums]


def _orthogonal_least_squares(
    features: Basis[Term], y: Array, weight: Array, most: int
) -> Iterator[Terms]:
    """Yield the best sums of each length up to `most`, by orthogonal least squares.

    Each step adds the atom that most lowers the deviance plus complexity, once it is made
    orthogonal to the atoms chosen. A beam search keeps several sums, as the greedy choice may be
    wrong.
    """
    rows = features.values * weight
    norms = np.linalg.norm(rows, axis=1)
    usable = (norms > 0) & (norms < np.inf)
    if not (np.isfinite(y).all() and usable.any()):
        return
    rows = np.where(usable[:, None], rows / norms[:, None], 0)
    chosen: list[tuple[int, ...]] = [()]
    basis, residuals, unspanned = np.empty((1, 0, len(y))), y[None], np.ones((1, len(rows)))
    for _ in range(most):
        cost = (residuals**2).sum(axis=1, keepdims=True)
        gain = np.where(unspanned > 1e-9, (residuals @ rows.T) ** 2 / unspanned, np.nan)
        so_far = np.array([features.complexities[list(members)].sum() for members in chosen])
        complexities = so_far[:, None] + features.complexities
        scores = len(y) * np.log(np.maximum(cost - gain, 1e-12 * cost)) + complexities
        branches = min(_BRANCHES if len(chosen) > 1 else _BEAM, len(rows) - 1)
        best = np.argpartition(scores, branches, axis=1)[:, :branches]
        options = [(scores[b, i], b, i) for b, row in enumerate(best.tolist()) for i in row]
        steps: dict[tuple[int, ...], tuple[int, int]] = {}
        for _, b, i in sorted(option for option in options if np.isfinite(option[0])):
            steps.setdefault(tuple(sorted((*chosen[b], i))), (b, i))
        if not steps:
            return
        chosen = list(steps)[:_BEAM]
        parents, added = np.array([steps[c] for c in chosen]).T
        basis, new = basis[parents], rows[added]
        new = new - ((basis @ new[:, :, None]) * basis).sum(axis=1)
        new /= np.linalg.norm(new, axis=1, keepdims=True)
        basis = np.concatenate([basis, new[:, None]], axis=1)
        residuals = residuals[parents] - new * (residuals[parents] * new).sum(axis=1, keepdims=True)
        unspanned = unspanned[parents] - (new @ rows.T) ** 2
        for members in map(list, chosen[:_SUMS_KEPT]):
            weights = np.linalg.lstsq(rows[members].T, y)[0] / norms[members]
            yield features.combine(members, weights)


def _backward_elimination(features: Basis[Term], y: Array, weight: Array, most: int) -> list[Terms]:
    """Return sums found by backward elimination from a full quadratic and a full cubic.

    Each step drops the term whose loss raises the sum of squares least. This finds sums such as (x
    − z)², none of whose terms is of any use without the others.
    """
    found = []
    for degree in (2, 3):
        members = [
            i
            for i, atom in enumerate(features.atoms)
            if set(atom.powers) <= {0, 1, 2, 3} and sum(atom.powers) <= degree
        ]
        if len(members) > min(_MOST_CANDIDATES, len(y) // 2):
            break
        rows = features.values[members] * weight
        norms = np.linalg.norm(rows, axis=1)
        rows = rows / norms[:, None]
        if not (np.isfinite(rows).all() and np.isfinite(y).all()):
            break
        gram, moments, kept = rows @ rows.T, rows @ y, list(range(len(members)))
        while len(kept) > _FEW:
            inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + 1e-12 * np.eye(len(kept)))
            weights = inverse @ moments[kept]
            if len(kept) <= most:
                found.append(features.combine([members[i] for i in kept], weights / norms[kept]))
            del kept[(weights**2 / inverse.diagonal()).argmin()]
    return found
