"""Pruning: simpler forms, with round exponents, a part left out, or a function for a series."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.fitting import FittedForm, with_parameters
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    EXPONENTS,
    FREE_COMPLEXITY,
    NEARLY_LINEAR,
    Factor,
    Free,
    Term,
    Terms,
    columns_in,
    form_key,
    form_size,
    replace_sum,
    replace_term,
    splice,
    sum_at,
    walk_sums,
)
from steadfit.formula.discovery.expressions.forward_selection import Site
from steadfit.formula.discovery.expressions.library import Basis, Library

_ROUND, _ROUND_COMPLEXITIES = np.array(list(EXPONENTS)), np.array(list(EXPONENTS.values()))
_BEAM, _ROUNDINGS = 8, 3
_EXPONENT_PRIOR_SD = 2.0  # This weak prior steadies exponents that the rows hardly determine.
_NEARLY = 0.12
_WEAK_T_SQUARED = 16.0  # A weight whose squared t is below this may not be needed.
_OFFERED = 3


def simplify(fit: FittedForm, target: Target) -> Iterator[Terms]:
    """Yield simpler trial formulas, without parameters that Wald tests find unnecessary.

    A phase is rounded to a quarter turn, the least significant weight is dropped, or free exponents
    are rounded. The other parameters are shifted to compensate, as their covariance predicts.
    """
    roles = np.array(fit.roles)
    exponents = (roles == "exponent") | (roles == "power")
    information = fit.hessian / target.variance(fit.cost, len(roles))
    information = information + np.diag(exponents / _EXPONENT_PRIOR_SD**2)
    scale = np.sqrt(np.diag(information))
    if not (np.isfinite(information).all() and scale.all()):
        return
    units = np.outer(scale, scale)
    covariance = np.linalg.inv(information / units + 1e-12 * np.eye(len(roles))) / units

    def conditioned_on(position: int, value: float) -> Terms:
        regression = covariance[position] / covariance[position, position]
        params = fit.params + regression * (value - fit.params[position])
        params[position] = value
        return with_parameters(fit.terms, params)

    for i in np.flatnonzero(roles == "phase").tolist():
        yield conditioned_on(i, round(fit.params[i] / (math.pi / 2)) * math.pi / 2)
    squared_t = np.where(roles == "weight", fit.params**2 / np.diag(covariance), np.inf)
    if fit.size.weights > 1 and squared_t.min() < _WEAK_T_SQUARED:
        yield conditioned_on(int(squared_t.argmin()), 0.0)
    if not exponents.any():
        return
    for max_loss, count in (FREE_COMPLEXITY + target.parameter_penalty, _ROUNDINGS), (math.inf, 2):
        beam, fixed = _round_exponents(fit.params, covariance, roles, max_loss)
        # A weight is updated on a log scale, so that it keeps its sign.
        moved = fit.params * np.exp(np.clip(beam / fit.params - 1, -3, 3))
        if fixed:
            for params in np.where(roles == "weight", moved, beam)[:count]:
                yield with_parameters(fit.terms, params, fixed)
        if len(fixed) == exponents.sum():
            break


def _round_exponents(
    params: Array, covariance: Array, roles: Array, max_loss: float
) -> tuple[Array, list[int]]:
    """Return the likeliest parameter vectors with round exponents, and the positions rounded.

    The exponent of least variance is rounded first, and the other parameters are conditioned on it,
    as in Babai's nearest plane algorithm, with a beam search. An exponent stays free if rounding it
    would add more than `max_loss` to the score.
    """
    beam, losses, fixed = params[None], np.zeros(1), list[int]()
    left = np.flatnonzero((roles == "exponent") | (roles == "power")).tolist()
    while left:
        i = min(left, key=covariance.diagonal().__getitem__)
        left.remove(i)
        if not covariance[i, i] > 0:
            continue
        options = losses[:, None] + (_ROUND - beam[:, i, None]) ** 2 / covariance[i, i]
        options += _ROUND_COMPLEXITIES
        if roles[i] == "power":
            options[:, _ROUND == 0] = np.inf
        if options.min() - losses[0] > max_loss:
            continue
        rows, values = np.divmod(options.argsort(axis=None, kind="stable")[:_BEAM], len(_ROUND))
        regression = covariance[i] / covariance[i, i]
        earlier = beam[rows].take(fixed, axis=1)
        beam = beam[rows] + np.outer(_ROUND[values] - beam[rows, i], regression)
        beam[:, fixed], beam[:, i] = earlier, _ROUND[values]
        losses, covariance = options[rows, values], covariance - np.outer(regression, covariance[i])
        fixed.append(i)
    return beam, fixed


def prune(form: Terms) -> Iterator[Terms]:
    """Prune a trial formula: yield each version with one term, factor or fitted exponent fewer.

    Unlike `simplify`, this uses no Wald test, which can mislead for a strongly nonlinear form.
    """
    for path, terms, _ in walk_sums(form):
        for new in _merge_into_logarithm(terms):
            yield replace_sum(form, path, new)
        for i, term in enumerate(terms):
            if len(terms) > 1:
                yield replace_term(form, path, i)
            for other in (*_with_fewer_factors(term), *_share_exponent(term)):
                yield replace_term(form, path, i, other)


def _with_fewer_factors(term: Term) -> Iterator[Term]:
    """Yield the term with a factor dropped, with f(u) replaced by u, or with b = 1 in 1 ± b·eᵘ."""
    for j, (function, inner, power) in enumerate(term.factors):
        others = term._replace(factors=splice(term.factors, j))
        yield others
        if function in NEARLY_LINEAR:
            yield others.times(Factor(BRACKET, inner, power))
        if function == BRACKET and len(inner) == 2:
            level, growth = sorted(inner, key=lambda part: not part.is_constant)
            is_growth = [f.function for f in growth.factors] == ["exp"] and not any(growth.powers)
            if level.is_constant and is_growth:
                name = "exp1p" if level.weight * growth.weight > 0 else "expm1"
                size = Term(math.copysign(level.weight, growth.weight), level.powers)
                yield others.times(
                    Factor(BRACKET, (size,), power), Factor(name, growth.factors[0].inner, power)
                )


def _share_exponent(term: Term) -> Iterator[Term]:
    """Yield the term with its free exponents tied, as in (x/z)^n, if they are near whole ratios."""
    free = [power for power in term.powers if type(power) is Free]
    unit = min(free, key=abs, default=0.0)
    if len(free) < 2 or abs(unit) < _NEARLY:
        return
    multiples = [round(p / unit) + 0.0 if type(p) is Free else 0.0 for p in term.powers]
    if all(abs(p / unit - round(p / unit)) < _NEARLY for p in free):
        fixed = tuple(0.0 if type(p) is Free else p for p in term.powers)
        tie = Factor(BRACKET, (Term(1.0, tuple(multiples)),), Free(unit))
        yield Term(term.weight, fixed, (*term.factors, tie))


def _merge_into_logarithm(terms: Terms) -> Iterator[Terms]:
    """Yield the sum with two nearly cancelling terms merged, as (xⁿ − 1)/n tends to log x."""
    for (i, first), (j, second) in combinations(enumerate(terms), 2):
        apart = np.subtract(second.powers, first.powers)
        step = float(apart[np.abs(apart).argmax()])
        cancel = first.weight * second.weight < 0 and not (first.factors or second.factors)
        if cancel and 0 < abs(step) < 0.4:
            slope = second.weight * step
            level = min(max((first.weight + second.weight) / slope, -20), 20)
            inner = Term(math.exp(level), tuple((np.round(apart / step) + 0.0).tolist()))
            powers = tuple(round(2 * p) / 2 for p in first.powers)
            yield splice(splice(terms, j), i, Term(slope, powers, (Factor("log", (inner,)),)))


def recognise_functions(form: Terms, site: Site, library: Library) -> Iterator[Terms]:
    """Yield forms in which a series in one column, such as x − x³/6, becomes one function.

    Terms that differ only in that column are replaced by the library's closest matches, as sin x.
    """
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
    """Yield the (offset, f) that best fit `wanted` ≈ base × (offset + f), for f in `features`."""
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
