"""Simpler forms that may fit as well: with round exponents, or with a part left out."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.expressions.fitting import FittedForm, parts_of, refilled
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    EXPONENTS,
    FREE_CHARGE,
    NEARLY_LINEAR,
    Factor,
    Free,
    Term,
    Terms,
    sums_in,
    swapped,
    with_sum,
)
from steadfit.formula.discovery.scoring import Target

_ROUND, _ROUND_CHARGES = np.array(list(EXPONENTS)), np.array(list(EXPONENTS.values()))
_BEAM, _ROUNDINGS = 8, 3
_EXPONENT_SPREAD = 2.0  # A weak prior, for exponents that the rows hardly determine.
_NEARLY = 0.12
_DOUBTFUL = 16.0  # A weight whose squared t is below this may not be needed.


def tidied(fit: FittedForm, target: Target) -> Iterator[Terms]:
    """Forms with fewer parameters, chosen and started by the fit's covariance."""
    parts = np.array(list(parts_of(fit.terms)))
    exponents = (parts == "exponent") | (parts == "power")
    curvature = fit.curvature / target.variance(fit.cost, len(parts))
    curvature = curvature + np.diag(exponents / _EXPONENT_SPREAD**2)
    scale = np.sqrt(np.diag(curvature))
    if not (np.isfinite(curvature).all() and scale.all()):
        return
    units = np.outer(scale, scale)
    covariance = np.linalg.inv(curvature / units + 1e-12 * np.eye(len(parts))) / units

    def given(position: int, value: float) -> Terms:
        pull = covariance[position] / covariance[position, position]
        params = fit.params + pull * (value - fit.params[position])
        params[position] = value
        return refilled(fit.terms, params)

    for i in np.flatnonzero(parts == "phase").tolist():
        yield given(i, round(fit.params[i] / (math.pi / 2)) * math.pi / 2)
    squared_t = np.where(parts == "weight", fit.params**2 / np.diag(covariance), np.inf)
    if fit.size.weights > 1 and squared_t.min() < _DOUBTFUL:
        yield given(int(squared_t.argmin()), 0.0)
    if not exponents.any():
        return
    for patience, count in (FREE_CHARGE + target.parameter_charge, _ROUNDINGS), (math.inf, 2):
        beam, fixed = _rounded(fit.params, covariance, parts, patience)
        # A weight moves in proportion, and so keeps its sign.
        moved = fit.params * np.exp(np.clip(beam / fit.params - 1, -3, 3))
        if fixed:
            for params in np.where(parts == "weight", moved, beam)[:count]:
                yield refilled(fit.terms, params, fixed)
        if len(fixed) == exponents.sum():
            break


def _rounded(
    params: Array, covariance: Array, parts: Array, patience: float
) -> tuple[Array, list[int]]:
    """The likeliest round values of the exponents, and which were rounded.

    The surest goes first, and the others follow what that implies, as in Babai's nearest plane. One
    stays free if rounding it would cost more than `patience`.
    """
    beam, lengths, fixed = params[None], np.zeros(1), list[int]()
    left = np.flatnonzero((parts == "exponent") | (parts == "power")).tolist()
    while left:
        i = min(left, key=covariance.diagonal().__getitem__)
        left.remove(i)
        if not covariance[i, i] > 0:
            continue
        options = lengths[:, None] + (_ROUND - beam[:, i, None]) ** 2 / covariance[i, i]
        options += _ROUND_CHARGES
        if parts[i] == "power":
            options[:, _ROUND == 0] = np.inf
        if options.min() - lengths[0] > patience:
            continue
        rows, values = np.divmod(options.argsort(axis=None, kind="stable")[:_BEAM], len(_ROUND))
        pull = covariance[i] / covariance[i, i]
        earlier = beam[rows].take(fixed, axis=1)
        beam = beam[rows] + np.outer(_ROUND[values] - beam[rows, i], pull)
        beam[:, fixed], beam[:, i] = earlier, _ROUND[values]
        lengths, covariance = options[rows, values], covariance - np.outer(pull, covariance[i])
        fixed.append(i)
    return beam, fixed


def cut(form: Terms) -> Iterator[Terms]:
    """Forms with a parameter fewer, whatever the covariance says."""
    for path, terms, _ in sums_in(form):
        for new in _logarithms(terms):
            yield with_sum(form, path, new)
        for i, term in enumerate(terms):
            if len(terms) > 1:
                yield with_sum(form, path, swapped(terms, i))
            for other in (*_with_fewer_factors(term), *_tied(term)):
                yield with_sum(form, path, swapped(terms, i, other))


def _with_fewer_factors(term: Term) -> Iterator[Term]:
    """Without a factor, with a function taken for its argument, or with 1 ± b·eᵘ for b = 1."""
    for j, (function, inner, power) in enumerate(term.factors):
        others = term._replace(factors=swapped(term.factors, j))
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


def _tied(term: Term) -> Iterator[Term]:
    """With one free exponent for all, as in (x/z)^n, if they are near multiples of it."""
    free = [power for power in term.powers if type(power) is Free]
    unit = min(free, key=abs, default=0.0)
    if len(free) < 2 or abs(unit) < _NEARLY:
        return
    multiples = [round(p / unit) + 0.0 if type(p) is Free else 0.0 for p in term.powers]
    if all(abs(p / unit - round(p / unit)) < _NEARLY for p in free):
        fixed = tuple(0.0 if type(p) is Free else p for p in term.powers)
        tie = Factor(BRACKET, (Term(1.0, tuple(multiples)),), Free(unit))
        yield Term(term.weight, fixed, (*term.factors, tie))


def _logarithms(terms: Terms) -> Iterator[Terms]:
    """Two terms that nearly cancel, as in (xⁿ − 1)/n for a small n, stand for a logarithm."""
    for (i, first), (j, second) in combinations(enumerate(terms), 2):
        apart = np.subtract(second.powers, first.powers)
        step = float(apart[np.abs(apart).argmax()])
        cancel = first.weight * second.weight < 0 and not (first.factors or second.factors)
        if cancel and 0 < abs(step) < 0.4:
            slope = second.weight * step
            level = min(max((first.weight + second.weight) / slope, -20), 20)
            inner = Term(math.exp(level), tuple((np.round(apart / step) + 0.0).tolist()))
            powers = tuple(round(2 * p) / 2 for p in first.powers)
            yield swapped(swapped(terms, j), i, Term(slope, powers, (Factor("log", (inner,)),)))
