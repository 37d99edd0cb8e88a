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
    form_key,
    form_size,
    replace_sum,
    splice,
    sum_at,
)
from steadfit.formula.discovery.expressions.library import Basis, Library
from steadfit.formula.discovery.expressions.score_test import SumSite

_OFFERED = 3


def recognise_functions(form: Terms, site: SumSite, library: Library) -> Iterator[Terms]:
    """Yield forms with one function of a column for the terms that differ only in that column."""
    terms, variables = sum_at(form, site.path), library.variables
    for position in sorted(columns_in(terms)):
        groups: dict[Any, list[int]] = defaultdict(list)
        for i, term in enumerate(terms):
            groups[form_key((_without(term, position),))].append(i)
        for members in groups.values():
            own = tuple(terms[i] for i in members)
            rest = _without(own[0], position)
            if form_size(own).weights == form_size((rest,)).weights:
                continue
            others = tuple(term for i, term in enumerate(terms) if i not in members)
            wanted = site.sensitivity * variables.value(own)
            base = site.sensitivity * variables.term_value(rest)
            for level, atom in _best_matches(library.profiles(position), wanted, base):
                powers = splice(rest.powers, position, atom.powers[position])
                new = Term(atom.weight, powers, (*rest.factors, *atom.factors))
                yield replace_sum(form, site.path, (*others, rest.scale(level), new))


def _without(term: Term, position: int) -> Term:
    factors = tuple(f for f in term.factors if columns_in(f.inner) != {position})
    return Term(1.0, splice(term.powers, position, 0.0), factors)


def _best_matches(
    features: Basis[Term], wanted: Array, base: Array
) -> Iterator[tuple[float, Term]]:
    """Yield the best (level, atom) for `wanted` ≈ base × (level + atom), with level 0 and free."""
    length, along = base @ base, wanted @ base
    gradients, overlaps = np.array([wanted * base, base * base]) @ features.values.T
    lengths = features.squares @ base**2
    for has_level in (False, True):
        gradient = gradients - has_level * overlaps * along / length
        hessian = lengths - has_level * overlaps**2 / length
        weights = np.where(hessian > 1e-9 * lengths, gradient / hessian, 0)
        kinds = set()
        for i in np.argsort(-weights * gradient, kind="stable"):
            if (kind := form_key((features.atoms[i],))) not in kinds:
                kinds.add(kind)
                level = has_level * (along - weights[i] * overlaps[i]) / length
                yield float(level), features.atoms[i].scale(float(weights[i]))
            if len(kinds) == _OFFERED:
                break
