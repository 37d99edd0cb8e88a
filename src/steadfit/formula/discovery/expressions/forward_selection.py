"""The most promising ways to add to a fitted form: one more term, or one more factor."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    FREE,
    NEARLY_LINEAR,
    WAVES,
    Factor,
    Free,
    Term,
    Terms,
    add_powers,
    power_complexity,
    primitive_powers,
    replace_sum,
    splice,
    sum_at,
)
from steadfit.formula.discovery.expressions.library import Basis, Library
from steadfit.formula.discovery.expressions.score_test import (
    ScoreStatistics,
    ScoreTest,
    SumSite,
    TermSite,
)
from steadfit.formula.discovery.expressions.variables import function_value

_KEPT = 12  # Changes that are fitted: so many with the exponents as they are, and so many freed.
_MOST_SITES, _WAVE_SITES = 5, 3
_N_MODULATIONS = 6  # Offered for each site.
_POWERS = np.array([1, -1, 2, -2, 0.5, -0.5, -1.5, FREE])
_POWER_COMPLEXITIES = np.array([power_complexity(power) for power in _POWERS])
_SLACK = 1.35  # A bend's rate lies on a grid, so its strength may be out by this much.
_INNER_DAMPING = 0.02  # Of an inner term's first weight, so that the start stays within the domain.


class Proposal(NamedTuple):
    score: float  # The score that is expected, less what all offers share.
    freed: bool
    build: Callable[[], list[Terms]]


class ForwardSelection:
    def __init__(self, terms: Terms, library: Library, target: Target) -> None:
        self.terms, self.library, self.target = terms, library, target
        self.variables = library.variables
        self.score_test = ScoreTest(terms, self.variables, target)

    def forms(self, waves: bool) -> list[Terms]:
        """Waves are many, and are screened only on request."""
        proposals = sorted(self._proposals(waves), key=lambda proposal: proposal.score)
        return [
            terms
            for freed in (False, True)
            for proposal in islice(
                (proposal for proposal in proposals if proposal.freed == freed), _KEPT
            )
            for terms in proposal.build()
        ]

    def _proposals(self, waves: bool) -> Iterator[Proposal]:
        score_test, library = self.score_test, self.library
        for number, place in enumerate(score_test.sums[:_MOST_SITES]):
            add = partial(self._add_term, place)
            yield from self._best(
                score_test.statistics(place.sensitivity, library.monomials), 3, add
            )
            yield from self._best(
                score_test.statistics(place.sensitivity, library.features), 2, add, "features"
            )
            if waves and number < 2:
                yield from self._best(
                    score_test.statistics(place.sensitivity, library.waves), 1, add, "waves"
                )
        for number, (form, site) in enumerate(self._term_sites()[:_MOST_SITES]):
            is_whole_form = not site.path and len(form) == 1
            residuals = score_test.log_residuals if is_whole_form else score_test.residuals
            multiply = partial(self._multiply_term, form, site)
            statistics = score_test.statistics(site.sensitivity, library.monomials, residuals)
            yield from self._best(statistics, 2, multiply)
            yield from self._modulations(form, site, statistics, residuals)
            yield from self._best(
                score_test.statistics(site.sensitivity, library.features), 2, multiply, "features"
            )
            if waves and number < _WAVE_SITES:
                yield from self._best(
                    score_test.statistics(site.sensitivity, library.waves), 2, multiply, "waves"
                )

    def _term_sites(self) -> list[tuple[Terms, TermSite]]:
        """Each term, outer ones first. A sum also counts as one term, in a bracket."""
        sites = [(self.terms, s) for s in sorted(self.score_test.terms, key=lambda s: len(s.path))]
        if len(self.terms) == 1:
            return sites
        whole = Term(1.0, self.variables.no_powers, (Factor(BRACKET, self.terms),))
        return [((whole,), TermSite((), 0, whole, self.score_test.whole)), *sites]

    def _scores(self, left: Array, complexities: Array) -> Array:
        return len(self.target.y) * np.log(left) + complexities

    def _best(
        self,
        statistics: ScoreStatistics,
        count: int,
        build: Callable[..., list[Terms]],
        name: str = "monomials",
    ) -> Iterator[Proposal]:
        basis_set: Basis = getattr(self.library, name)
        scores, weights = (
            self._scores(statistics.remaining_cost(), basis_set.complexities),
            statistics.weights,
        )
        for freed in (False, True):
            row = int(freed)
            for i in _smallest(scores[row], count):
                if np.isfinite(weights[row, i]):
                    atom = basis_set.atoms[i].scale(float(weights[row, i]))
                    yield Proposal(scores[row, i], freed, partial(build, atom, freed))

    def _add_term(self, site: SumSite, atom: Term, freed: bool) -> list[Terms]:
        atoms = [atom, *_with_phase(atom)]
        if not site.path:
            found = [(*self.terms, one) for one in atoms]
            return [self.variables.free_exponents(form) for form in found] if freed else found
        form = self.variables.free_exponents(self.terms) if freed else self.terms
        inner = sum_at(form, site.path)
        return [replace_sum(form, site.path, (*inner, one.scale(_INNER_DAMPING))) for one in atoms]

    def _multiply_term(self, form: Terms, site: TermSite, atom: Term, freed: bool) -> list[Terms]:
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
        return [_with_term(form, site, new) for new in found]

    def _modulations(
        self, form: Terms, site: TermSite, statistics: ScoreStatistics, residuals: Array
    ) -> Iterator[Proposal]:
        """Smooth functions of those monomials along which the term most needs to bend."""
        monomials = self.library.monomials
        scores = self._scores(statistics.remaining_cost(), 2 * monomials.complexities)
        leading = [*_smallest(scores[0], 2), *_smallest(scores[1], 3)]
        directions = [primitive_powers(monomials.atoms[i].powers) for i in leading]
        found: list[list[tuple[float, tuple[str, tuple[float, ...], float], float]]] = [[], []]
        for direction in dict.fromkeys(filter(any, directions)):
            modulations = self.library.modulations(direction)
            modulated = self.score_test.statistics(site.sensitivity, modulations, residuals)
            ends = np.sort([_POWERS / _SLACK, _POWERS * _SLACK], axis=0)[:, :, None, None]
            strengths = modulated.weights.clip(*ends)
            strengths[-1] = modulated.weights
            extra = _POWER_COMPLEXITIES + (_POWERS == FREE) * self.target.parameter_penalty
            table = self._scores(
                modulated.remaining_cost(strengths), modulations.complexities + extra[:, None, None]
            )
            for row, best in enumerate(found):
                for at in _smallest(table[:, row].ravel(), 4 * _N_MODULATIONS):
                    p, i = divmod(at, len(modulations.atoms))
                    power = Free(strengths[p, row, i]) if _POWERS[p] == FREE else float(_POWERS[p])
                    if np.isfinite(strengths[p, row, i]):
                        best.append((table[p, row, i], modulations.atoms[i], power))
        for row, best in enumerate(found):
            distinct: dict[tuple[object, ...], Proposal] = {}
            for score, atom, power in sorted(best):
                build = partial(self._modulate, form, site, *atom, power, bool(row))
                kind = *atom[:2], atom[2] > 0, FREE if type(power) is Free else power
                distinct.setdefault(kind, Proposal(score, bool(row), build))
            yield from islice(distinct.values(), _N_MODULATIONS)

    def _modulate(
        self,
        form: Terms,
        site: TermSite,
        function: str,
        powers: tuple[float, ...],
        rate: float,
        power: float,
        freed: bool,
    ) -> list[Terms]:
        variables = self.variables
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
        return [_with_term(form, site, term.times(Factor(function, inner, power)))]

    def _compensate(self, term: Term, site: TermSite, logs: Array) -> Term:
        """The term with its weight and free exponents moved to make up for a new factor."""
        free = [i for i, power in enumerate(term.powers) if type(power) is Free]
        design = np.vstack([np.ones(len(logs)), self.variables.logs[free]]) * site.sensitivity
        wanted = logs * site.sensitivity
        usable = np.isfinite(wanted) & np.isfinite(design).all(axis=0)
        level, *slopes = np.linalg.lstsq(design.T[usable], wanted[usable])[0].tolist()
        moves = dict(zip(free, slopes, strict=True))
        powers = [Free(p - moves[i]) if i in moves else p for i, p in enumerate(term.powers)]
        return Term(term.weight * float(np.exp(-level)), tuple(powers), term.factors)


def _with_term(form: Terms, site: TermSite, new: Term) -> Terms:
    return replace_sum(form, site.path, splice(sum_at(form, site.path), site.position, new))


def _with_phase(atom: Term) -> list[Term]:
    """If the piece is a wave, the same with a phase to fit."""
    if not atom.factors or atom.factors[0].function not in WAVES:
        return []
    function, inner, _ = atom.factors[0]
    return [atom._replace(factors=(Factor(function, (Term(0.01, atom.powers), *inner)),))]


def _smallest(values: Array, count: int) -> list[int]:
    found = np.argpartition(values, count)[:count] if count < len(values) else range(len(values))
    return sorted(map(int, found), key=lambda i: (values[i], i))
