"""Recognising a function in what a form has pieced together, as cos t in 1 − t²/2 + t⁴/24."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.expressions.forms import (
    Term,
    Terms,
    columns_in,
    key_of,
    size_of,
    sum_at,
    swapped,
    with_sum,
)
from steadfit.formula.discovery.expressions.library import Library, TermShelf
from steadfit.formula.discovery.expressions.screening import SumSite

_OFFERED = 3


def recognised(form: Terms, site: SumSite, library: Library) -> Iterator[Terms]:
    """The form with one function of a column in place of terms that differ only in that column."""
    terms, variables = sum_at(form, site.path), library.variables
    for position in sorted(columns_in(terms)):
        groups: dict[Any, list[int]] = defaultdict(list)
        for i, term in enumerate(terms):
            groups[key_of((_without(term, position),))].append(i)
        for members in groups.values():
            own = tuple(terms[i] for i in members)
            rest = _without(own[0], position)
            if size_of(own).weights == size_of((rest,)).weights:
                continue
            others = tuple(term for i, term in enumerate(terms) if i not in members)
            wanted, base = (
                site.effect * variables.value(own),
                site.effect * variables.term_value(rest),
            )
            for level, piece in _likest(library.profiles(position), wanted, base):
                powers = swapped(rest.powers, position, piece.powers[position])
                new = Term(piece.weight, powers, (*rest.factors, *piece.factors))
                yield with_sum(form, site.path, (*others, rest.scaled(level), new))


def _without(term: Term, position: int) -> Term:
    factors = tuple(f for f in term.factors if columns_in(f.inner) != {position})
    return Term(1.0, swapped(term.powers, position, 0.0), factors)


def _likest(shelf: TermShelf, wanted: Array, base: Array) -> Iterator[tuple[float, Term]]:
    """The pieces for which base × (level + piece) is nearest: without a level, and with one."""
    length, along = base @ base, wanted @ base
    pulls, overlaps = np.array([wanted * base, base * base]) @ shelf.values.T
    lengths = shelf.squares @ base**2
    for has_level in (False, True):
        pull = pulls - has_level * overlaps * along / length
        stiffness = lengths - has_level * overlaps**2 / length
        weights = np.where(stiffness > 1e-9 * lengths, pull / stiffness, 0)
        kinds = set()
        for i in np.argsort(-weights * pull, kind="stable"):
            if (kind := key_of((shelf.pieces[i],))) not in kinds:
                kinds.add(kind)
                level = has_level * (along - weights[i] * overlaps[i]) / length
                yield float(level), shelf.pieces[i].scaled(float(weights[i]))
            if len(kinds) == _OFFERED:
                break
