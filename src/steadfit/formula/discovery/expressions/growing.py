"""The most promising ways to add to a fitted form: one more term, or one more factor."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    FREE,
    NEARLY_LINEAR,
    WAVES,
    Factor,
    Free,
    Term,
    Terms,
    direction_of,
    power_charge,
    shifted,
    sum_at,
    swapped,
    with_sum,
)
from steadfit.formula.discovery.expressions.library import Library, TermShelf
from steadfit.formula.discovery.expressions.screening import Gains, Screen, SumSite, TermSite
from steadfit.formula.discovery.expressions.variables import function_value
from steadfit.formula.discovery.scoring import Target

_KEPT = 12  # Changes that are fitted: so many with the exponents as they are, and so many freed.
_MOST_SITES, _WAVE_SITES = 5, 3
_BENDS = 6  # Offered for each site.
_POWERS = np.array([1, -1, 2, -2, 0.5, -0.5, -1.5, FREE])
_POWER_CHARGES = np.array([power_charge(power) for power in _POWERS])
_SLACK = 1.35  # A bend's rate lies on a grid, so its strength may be out by this much.
_TIMID = 0.02  # Of an inner term's first weight, so that the start stays within the domain.


class Offer(NamedTuple):
    length: float  # The score that is expected, less what all offers share.
    freed: bool
    build: Callable[[], list[Terms]]


class Growth:
    def __init__(self, terms: Terms, library: Library, target: Target) -> None:
        self.terms, self.library, self.target = terms, library, target
        self.variables = library.variables
        self.screen = Screen(terms, self.variables, target)

    def forms(self, waves: bool) -> list[Terms]:
        """Waves are many, and are screened only on request."""
        offers = sorted(self._offers(waves), key=lambda offer: offer.length)
        return [
            terms
            for freed in (False, True)
            for offer in islice((offer for offer in offers if offer.freed == freed), _KEPT)
            for terms in offer.build()
        ]

    def _offers(self, waves: bool) -> Iterator[Offer]:
        screen, library = self.screen, self.library
        for number, place in enumerate(screen.sums[:_MOST_SITES]):
            add = partial(self._added, place)
            yield from self._best(screen.gains(place.effect, library.monomials), 3, add)
            yield from self._best(screen.gains(place.effect, library.features), 2, add, "features")
            if waves and number < 2:
                yield from self._best(screen.gains(place.effect, library.waves), 1, add, "waves")
        for number, (form, site) in enumerate(self._term_sites()[:_MOST_SITES]):
            is_whole = not site.path and len(form) == 1
            misses = screen.log_misses if is_whole else screen.misses
            multiply = partial(self._multiplied, form, site)
            gains = screen.gains(site.effect, library.monomials, misses)
            yield from self._best(gains, 2, multiply)
            yield from self._bends(form, site, gains, misses)
            yield from self._best(
                screen.gains(site.effect, library.features), 2, multiply, "features"
            )
            if waves and number < _WAVE_SITES:
                yield from self._best(
                    screen.gains(site.effect, library.waves), 2, multiply, "waves"
                )

    def _term_sites(self) -> list[tuple[Terms, TermSite]]:
        """Each term, outer ones first. A sum also counts as one term, in a bracket."""
        sites = [(self.terms, s) for s in sorted(self.screen.terms, key=lambda s: len(s.path))]
        if len(self.terms) == 1:
            return sites
        whole = Term(1.0, self.variables.none, (Factor(BRACKET, self.terms),))
        return [((whole,), TermSite((), 0, whole, self.screen.whole)), *sites]

    def _lengths(self, left: Array, charges: Array) -> Array:
        return len(self.target.y) * np.log(left) + charges

    def _best(
        self, gains: Gains, count: int, build: Callable[..., list[Terms]], name: str = "monomials"
    ) -> Iterator[Offer]:
        shelf: TermShelf = getattr(self.library, name)
        lengths, weights = self._lengths(gains.left(), shelf.charges), gains.weights
        for freed in (False, True):
            row = int(freed)
            for i in _least(lengths[row], count):
                if np.isfinite(weights[row, i]):
                    piece = shelf.pieces[i].scaled(float(weights[row, i]))
                    yield Offer(lengths[row, i], freed, partial(build, piece, freed))

    def _added(self, site: SumSite, piece: Term, freed: bool) -> list[Terms]:
        pieces = [piece, *_with_phase(piece)]
        if not site.path:
            found = [(*self.terms, one) for one in pieces]
            return [self.variables.relaxed(form) for form in found] if freed else found
        form = self.variables.relaxed(self.terms) if freed else self.terms
        inner = sum_at(form, site.path)
        return [with_sum(form, site.path, (*inner, one.scaled(_TIMID))) for one in pieces]

    def _multiplied(self, form: Terms, site: TermSite, piece: Term, freed: bool) -> list[Terms]:
        form = self.variables.relaxed(form) if freed else form
        term, one = sum_at(form, site.path)[site.position], Term(1.0, self.variables.none)
        if not piece.factors:
            values = self.variables.term_value(piece)
            found = [
                term.times(Factor(BRACKET, (one, piece.scaled(_TIMID if site.path else 1)))),
                self._levelled(term, site, values).times(Factor("exp", (piece,))),
            ]
        elif piece.factors[0].function == "log":  # 1 + c·log u is c times the log of a multiple.
            multiple = piece.factors[0].inner[0].scaled(float(np.exp(1 / piece.weight)))
            found = [term.scaled(piece.weight).times(Factor("log", (multiple,)))]
        else:
            variants = [piece, *_with_phase(piece)]
            found = [term.times(Factor(BRACKET, (one, new))) for new in variants]
            found += [term.times(*new.factors) for new in variants]
            function, inner, _ = piece.factors[0]
            if function == "cos":  # 1 ± cos u is the square of a slower wave.
                slower = tuple(part.scaled(0.5) for part in inner)
                found.append(term.times(Factor(WAVES[piece.weight > 0], slower, 2.0)))
        return [_with_term(form, site, new) for new in found]

    def _bends(self, form: Terms, site: TermSite, gains: Gains, misses: Array) -> Iterator[Offer]:
        """Smooth functions of those monomials along which the term most needs to bend."""
        monomials = self.library.monomials
        lengths = self._lengths(gains.left(), 2 * monomials.charges)
        leading = [*_least(lengths[0], 2), *_least(lengths[1], 3)]
        directions = [direction_of(monomials.pieces[i].powers) for i in leading]
        found: list[list[tuple[float, tuple[str, tuple[float, ...], float], float]]] = [[], []]
        for direction in dict.fromkeys(filter(any, directions)):
            bends = self.library.bends(direction)
            bent = self.screen.gains(site.effect, bends, misses)
            ends = np.sort([_POWERS / _SLACK, _POWERS * _SLACK], axis=0)[:, :, None, None]
            strengths = bent.weights.clip(*ends)
            strengths[-1] = bent.weights
            extra = _POWER_CHARGES + (_POWERS == FREE) * self.target.parameter_charge
            table = self._lengths(bent.left(strengths), bends.charges + extra[:, None, None])
            for row, best in enumerate(found):
                for at in _least(table[:, row].ravel(), 4 * _BENDS):
                    p, i = divmod(at, len(bends.pieces))
                    power = Free(strengths[p, row, i]) if _POWERS[p] == FREE else float(_POWERS[p])
                    if np.isfinite(strengths[p, row, i]):
                        best.append((table[p, row, i], bends.pieces[i], power))
        for row, best in enumerate(found):
            distinct: dict[tuple[object, ...], Offer] = {}
            for length, piece, power in sorted(best):
                build = partial(self._bent, form, site, *piece, power, bool(row))
                kind = *piece[:2], piece[2] > 0, FREE if type(power) is Free else power
                distinct.setdefault(kind, Offer(length, bool(row), build))
            yield from islice(distinct.values(), _BENDS)

    def _bent(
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
        form = variables.relaxed(form) if freed else form
        term = sum_at(form, site.path)[site.position]
        inner: Terms = (Term(rate, powers),)
        if function == BRACKET:
            inner = (Term(1.0, variables.none), *inner)
            if variables.value(inner)[0] < 0:
                inner = tuple(part.scaled(-1) for part in inner)
        values = function_value(function, variables.value(inner))
        if function in NEARLY_LINEAR:
            term = term._replace(powers=shifted(term.powers, powers, -float(power)))
            values = values / variables.monomial(powers)
        term = self._levelled(term, site, power * np.log(np.abs(values)))
        return [_with_term(form, site, term.times(Factor(function, inner, power)))]

    def _levelled(self, term: Term, site: TermSite, logs: Array) -> Term:
        """The term with its weight and free exponents moved to make up for a new factor."""
        free = [i for i, power in enumerate(term.powers) if type(power) is Free]
        design = np.vstack([np.ones(len(logs)), self.variables.logs[free]]) * site.effect
        wanted = logs * site.effect
        usable = np.isfinite(wanted) & np.isfinite(design).all(axis=0)
        level, *slopes = np.linalg.lstsq(design.T[usable], wanted[usable])[0].tolist()
        moves = dict(zip(free, slopes, strict=True))
        powers = [Free(p - moves[i]) if i in moves else p for i, p in enumerate(term.powers)]
        return Term(term.weight * float(np.exp(-level)), tuple(powers), term.factors)


def _with_term(form: Terms, site: TermSite, new: Term) -> Terms:
    return with_sum(form, site.path, swapped(sum_at(form, site.path), site.position, new))


def _with_phase(piece: Term) -> list[Term]:
    """If the piece is a wave, the same with a phase to fit."""
    if not piece.factors or piece.factors[0].function not in WAVES:
        return []
    function, inner, _ = piece.factors[0]
    return [piece._replace(factors=(Factor(function, (Term(0.01, piece.powers), *inner)),))]


def _least(values: Array, count: int) -> list[int]:
    found = np.argpartition(values, count)[:count] if count < len(values) else range(len(values))
    return sorted(map(int, found), key=lambda i: (values[i], i))
