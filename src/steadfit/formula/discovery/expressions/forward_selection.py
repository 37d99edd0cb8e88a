"""Forward selection: the most promising ways to add one term or one factor to a fitted form.

Rao's score test ranks thousands of candidate basis functions (*atoms*) without fitting any. To
first order, an atom lowers the sum of squares as much as a linear regression of the residuals on it
would, with the form's parameters refitted. One matrix product gives that for a whole basis.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.fitting import (
    Variables,
    function_derivative,
    function_value,
)
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    FREE,
    NEARLY_LINEAR,
    WAVES,
    Factor,
    Free,
    Path,
    Term,
    Terms,
    add_powers,
    power_complexity,
    primitive_powers,
    replace_sum,
    replace_term,
    sum_at,
)
from steadfit.formula.discovery.expressions.library import Basis, Library, Modulation

_INDEPENDENT = 1e-11  # A smaller share of a direction's squared length is only rounding.
_WORST_RATIO = 20.0
_KEPT = 12  # This many proposals are fitted with fixed exponents, and as many with free ones.
_MOST_SITES, _WAVE_SITES = 5, 3
_N_MODULATIONS = 6  # The smooth factors proposed for a term, with exponents fixed and again free.
_POWERS = np.array([1, -1, 2, -2, 0.5, -0.5, -1.5, FREE])
_POWER_COMPLEXITIES = np.array([power_complexity(power) for power in _POWERS])
_SLACK = 1.35  # A modulation's rate lies on a grid, so its power may be out by this factor.
_INNER_DAMPING = 0.02  # A new inner term is shrunk by this, to stay in its function's domain.

_Build = Callable[[Term, bool], list[Terms]]


class Site(NamedTuple):
    """A place in a trial formula to add a term (the sum at `path`) or a factor (at `position`)."""

    path: Path
    #: The derivative of the weighted curve by the sum, or by the term's logarithm.
    sensitivity: Array
    position: int = 0


class ScoreStatistics(NamedTuple):
    """The sum of squares as a quadratic in the coefficient of each candidate function (atom).

    Shapes are (2, atoms). Row 0 holds the formula's fixed exponents, and row 1 refits them too.
    """

    gradient: Array
    hessian: Array
    cost: Array  # (2, 1): the sum of squares without any atom

    @property
    def weights(self) -> Array:
        return self.gradient / self.hessian

    def remaining_cost(self, weights: Array | None = None) -> Array:
        """Return the sum of squares after adding each atom, at `weights` or at its best weight."""
        weights = self.weights if weights is None else weights
        found = self.cost - weights * (2 * self.gradient - weights * self.hessian)
        return np.fmax(np.where(np.isfinite(found), found, self.cost), 1e-12 * self.cost)


class ScoreTest:
    """Rao's score test for adding an atom to one of a fitted form's `sums` or `terms`.

    The residuals and the atom are both projected off the form's Jacobian. Their inner product then
    predicts how far the sum of squares would fall, so no larger form has to be fitted.
    """

    def __init__(self, terms: Terms, variables: Variables, target: Target) -> None:
        self.variables = variables
        self.sums: list[Site] = []
        self.terms: list[Site] = []
        self._jacobian: list[Array] = []
        self._exponent_jacobian: list[Array] = []
        curve = self._visit(terms, (), None, target.weight)
        self.whole = target.weight * curve
        self.residuals = target.weight * target.y - self.whole
        # A new factor is tested on log(y / curve), which stays linear even for a large misfit.
        ratio = np.nan_to_num(target.y / curve, nan=1)
        logs = np.log(ratio.clip(1 / _WORST_RATIO, _WORST_RATIO))
        self.log_residuals = np.where(ratio > 0, self.whole * logs, self.residuals)
        own = _orthonormalise(self._jacobian, np.empty((0, len(curve))))
        self._basis, self._rank = (
            np.vstack([own, _orthonormalise(self._exponent_jacobian, own)]),
            len(own),
        )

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
        self.sums.append(Site(path, sensitivity))
        for i, term in enumerate(terms):
            bare = variables.term_value(Term(term.weight, term.powers))
            insides = [variables.value(factor.inner) for factor in term.factors]
            bases = list(map(function_value, [f.function for f in term.factors], insides))
            parts = [base ** float(f.power) for f, base in zip(term.factors, bases, strict=True)]
            value = bare * np.prod(parts, axis=0)
            total, own = total + value, sensitivity * value
            self._jacobian.append(own)
            if i or function != BRACKET or term.factors:
                self.terms.append(Site(path, own, i))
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


def _orthonormalise(directions: list[Array], known: Array) -> Array:
    """Return orthonormal rows that span the part of `directions` orthogonal to `known`."""
    if not directions:
        return known[:0]
    rows = _finite(np.array(directions))
    rows = _finite(rows / np.abs(rows).max(axis=1, keepdims=True))
    rows = _finite(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    _, singular_values, found = np.linalg.svd(rows - rows @ known.T @ known, full_matrices=False)
    return found[singular_values**2 > _INDEPENDENT**1.5]


class Proposal(NamedTuple):
    score: float  # This is the expected score, less a constant that all proposals share.
    freed: bool
    build: Callable[[], list[Terms]]


class ForwardSelection:
    """One step of forward selection, which proposes forms with one more term or factor.

    Each atom of the library is scored at each site of the form, by the deviance that the score test
    predicts plus the atom's complexity. Only the best proposals are built into forms to fit.
    """

    def __init__(self, terms: Terms, library: Library, target: Target) -> None:
        self.terms, self.library, self.target = terms, library, target
        self.variables = library.variables
        self.test = ScoreTest(terms, self.variables, target)

    def forms(self, waves: bool) -> list[Terms]:
        """Return the most promising larger forms. Sinusoids are many, so tried only if `waves`."""
        proposals = sorted(self._proposals(waves), key=lambda one: one.score)
        kept = ([one for one in proposals if one.freed == freed][:_KEPT] for freed in (False, True))
        return [terms for group in kept for proposal in group for terms in proposal.build()]

    def _proposals(self, waves: bool) -> Iterator[Proposal]:
        test, library = self.test, self.library
        for number, place in enumerate(test.sums[:_MOST_SITES]):
            counts = {library.monomials: 3, library.features: 2}
            counts |= {library.waves: 1} if waves and number < 2 else {}
            for basis, count in counts.items():
                statistics = test.statistics(place.sensitivity, basis)
                yield from self._best(statistics, basis, count, partial(self._add_term, place))
        for number, (form, site) in enumerate(self._term_sites()[:_MOST_SITES]):
            residuals = test.log_residuals if not site.path and len(form) == 1 else test.residuals
            multiply = partial(self._multiply_term, form, site)
            statistics = test.statistics(site.sensitivity, library.monomials, residuals)
            yield from self._best(statistics, library.monomials, 2, multiply)
            yield from self._modulations(form, site, statistics, residuals)
            with_waves = waves and number < _WAVE_SITES
            for basis in [library.features, library.waves] if with_waves else [library.features]:
                yield from self._best(test.statistics(site.sensitivity, basis), basis, 2, multiply)

    def _term_sites(self) -> list[tuple[Terms, Site]]:
        """Return the places to multiply in a factor: the whole formula, then each of its terms."""
        sites = [(self.terms, s) for s in sorted(self.test.terms, key=lambda s: len(s.path))]
        if len(self.terms) == 1:
            return sites
        whole = Term(1.0, self.variables.no_powers, (Factor(BRACKET, self.terms),))
        return [((whole,), Site((), self.test.whole)), *sites]

    def _scores(self, left: Array, complexities: Array) -> Array:
        return len(self.target.y) * np.log(left) + complexities

    def _best(
        self, statistics: ScoreStatistics, basis: Basis[Term], count: int, build: _Build
    ) -> Iterator[Proposal]:
        scores = self._scores(statistics.remaining_cost(), basis.complexities)
        for freed, own, weights in zip((False, True), scores, statistics.weights, strict=True):
            for i in _smallest(own, count):
                if np.isfinite(weights[i]):
                    atom = basis.atoms[i].scale(float(weights[i]))
                    yield Proposal(own[i], freed, partial(build, atom, freed))

    def _add_term(self, site: Site, atom: Term, freed: bool) -> list[Terms]:
        atoms = [atom, *_with_phase(atom)]
        if not site.path:
            found = [(*self.terms, one) for one in atoms]
            return [self.variables.free_exponents(form) for form in found] if freed else found
        form = self.variables.free_exponents(self.terms) if freed else self.terms
        inner = sum_at(form, site.path)
        return [replace_sum(form, site.path, (*inner, one.scale(_INNER_DAMPING))) for one in atoms]

    def _multiply_term(self, form: Terms, site: Site, atom: Term, freed: bool) -> list[Terms]:
        form = self.variables.free_exponents(form) if freed else form
        term, one = sum_at(form, site.path)[site.position], Term(1.0, self.variables.no_powers)
        if not atom.factors:
            values = self.variables.term_value(atom)
            found = [
                term.times(Factor(BRACKET, (one, atom.scale(_INNER_DAMPING if site.path else 1)))),
                self._compensate(term, site, values).times(Factor("exp", (atom,))),
            ]
        elif atom.factors[0].function == "log":  # 1 + c·log u is c times the log of a multiple.
            multiple = atom.factors[0].inner[0].scale(float(np.exp(1 / atom.weight)))
            found = [term.scale(atom.weight).times(Factor("log", (multiple,)))]
        else:
            variants = [atom, *_with_phase(atom)]
            found = [term.times(Factor(BRACKET, (one, new))) for new in variants]
            found += [term.times(*new.factors) for new in variants]
            function, inner, _ = atom.factors[0]
            if function == "cos":  # 1 ± cos u is the square of a slower wave.
                slower = tuple(part.scale(0.5) for part in inner)
                found.append(term.times(Factor(WAVES[atom.weight > 0], slower, 2.0)))
        return [replace_term(form, site.path, site.position, new) for new in found]

    def _modulations(
        self, form: Terms, site: Site, statistics: ScoreStatistics, residuals: Array
    ) -> Iterator[Proposal]:
        """Propose multiplying a term by f(rate × m)^power, for promising products m of columns."""
        monomials = self.library.monomials
        scores = self._scores(statistics.remaining_cost(), 2 * monomials.complexities)
        leading = [*_smallest(scores[0], 2), *_smallest(scores[1], 3)]
        directions = [primitive_powers(monomials.atoms[i].powers) for i in leading]
        found: list[list[tuple[float, Modulation, float]]] = [[], []]
        for direction in dict.fromkeys(filter(any, directions)):
            modulations = self.library.modulations(direction)
            modulated = self.test.statistics(site.sensitivity, modulations, residuals)
            ends = np.sort([_POWERS / _SLACK, _POWERS * _SLACK], axis=0)[:, :, None, None]
            strengths = modulated.weights.clip(*ends)
            strengths[-1] = modulated.weights
            extra = _POWER_COMPLEXITIES + (_POWERS == FREE) * self.target.parameter_penalty
            complexities = modulations.complexities + extra[:, None, None]
            table = self._scores(modulated.remaining_cost(strengths), complexities)
            for row, best in enumerate(found):
                for at in _smallest(table[:, row].ravel(), 4 * _N_MODULATIONS):
                    p, i = divmod(at, len(modulations.atoms))
                    power = Free(strengths[p, row, i]) if _POWERS[p] == FREE else float(_POWERS[p])
                    if np.isfinite(strengths[p, row, i]):
                        best.append((table[p, row, i], modulations.atoms[i], power))
        for row, best in enumerate(found):
            distinct: dict[tuple[object, ...], Proposal] = {}
            for score, atom, power in sorted(best):
                build = partial(self._modulate, form, site, atom, power, bool(row))
                kind = *atom[:2], atom[2] > 0, FREE if type(power) is Free else power
                distinct.setdefault(kind, Proposal(score, bool(row), build))
            yield from islice(distinct.values(), _N_MODULATIONS)

    def _modulate(
        self, form: Terms, site: Site, atom: Modulation, power: float, freed: bool
    ) -> list[Terms]:
        variables, (function, powers, rate) = self.variables, atom
        form = variables.free_exponents(form) if freed else form
        term = sum_at(form, site.path)[site.position]
        inner: Terms = (Term(rate, powers),)
        if function == BRACKET:
            inner = (Term(1.0, variables.no_powers), *inner)
            if variables.value(inner)[0] < 0:
                inner = tuple(part.scale(-1) for part in inner)
        values = function_value(function, variables.value(inner))
        if function in NEARLY_LINEAR:
            term = term._replace(powers=add_powers(term.powers, powers, -float(power)))
            values = values / variables.monomial(powers)
        term = self._compensate(term, site, power * np.log(np.abs(values)))
        new = term.times(Factor(function, inner, power))
        return [replace_term(form, site.path, site.position, new)]

    def _compensate(self, term: Term, site: Site, logs: Array) -> Term:
        """Adjust a term's weight and fitted exponents to cancel a new factor as far as they can.

        `logs` is the factor's logarithm. The larger formula then starts its fit near the old curve.
        """
        free = [i for i, power in enumerate(term.powers) if type(power) is Free]
        design = np.vstack([np.ones(len(logs)), self.variables.logs[free]]) * site.sensitivity
        wanted = logs * site.sensitivity
        usable = np.isfinite(wanted) & np.isfinite(design).all(axis=0)
        level, *slopes = np.linalg.lstsq(design.T[usable], wanted[usable])[0].tolist()
        moves = dict(zip(free, slopes, strict=True))
        powers = [Free(p - moves[i]) if i in moves else p for i, p in enumerate(term.powers)]
        return Term(term.weight * float(np.exp(-level)), tuple(powers), term.factors)


def _with_phase(atom: Term) -> list[Term]:
    """Return a list of the sinusoid `atom` with a phase added, or [] if it is no sinusoid."""
    if not atom.factors or atom.factors[0].function not in WAVES:
        return []
    function, inner, _ = atom.factors[0]
    return [atom._replace(factors=(Factor(function, (Term(0.01, atom.powers), *inner)),))]


def _smallest(values: Array, count: int) -> list[int]:
    found = np.argpartition(values, count)[:count] if count < len(values) else range(len(values))
    return sorted(map(int, found), key=lambda i: (values[i], i))
