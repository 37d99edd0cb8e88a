"""Model selection: the few formulas that are worth showing, each fitted again from its text."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy as np

from steadfit.core.data.columns import unused_name
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import TapeCurve
from steadfit.formula.discovery.catalogue import FittedLaw, parse_right_side
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.fitting import meets_nyquist
from steadfit.formula.discovery.expressions.printing import format_form
from steadfit.formula.discovery.expressions.pruning import prune, simplify
from steadfit.formula.discovery.symbolic_regression import Fit, SymbolicRegression
from steadfit.formula.language.expression import Node, evaluate, walk
from steadfit.formula.language.symmetry import PERIODIC
from steadfit.formula.search.multistart import THOROUGH
from steadfit.formula.search.multistart import search as multistart
from steadfit.formula.search.rounding import rounding_error
from steadfit.formula.solvers.least_squares import LeastSquares

_N_BEST, _MOST_EXAMINED = 6, 30
_SAME = 0.003  # Formulas of one size whose deviances are this close are equal by algebra.
# Rounding error spoils a formula if it exceeds both the first share of the residuals and the
# second share of the readings. The second test spares fits that are all but exact.
_ROUNDING_TO_NOISE, _ROUNDING_TO_READINGS = 0.1, 1e-4
# Most finalists are not the whole law, so a pattern in the residuals is no reason to search on.
_FINALIST_SEARCH = replace(THOROUGH, doubt_patience=THOROUGH.patience, attempts=1)
_score = attrgetter("score")


@dataclass(frozen=True)
class Candidate:
    """A formula's right side as text, with its fitted parameters and its name if it has one."""

    right: str
    params: Mapping[str, float]
    #: The description length of its structure, which is zero only for the constant.
    complexity: float
    law: str = ""
    meanings: Mapping[str, str] = field(default_factory=dict)
    n_peaks: int | None = None
    #: These two are set by `rank_candidates`.
    cost: float = np.nan
    score: float = np.nan

    @property
    def n_parameters(self) -> int:
        return len(self.params)

    @property
    def expression(self) -> Node:
        return parse_right_side(self.right, self.params)

    def at(self, columns: Mapping[str, Any]) -> Array:
        """Evaluate the fitted formula on these columns, with a value a row even for a constant."""
        values = evaluate(self.expression, self.params, columns)
        return np.broadcast_to(values, np.shape(next(iter(columns.values()))))


def select_candidates(
    search: SymbolicRegression, columns: Sequence[str], taken: Collection[str]
) -> Iterator[Candidate]:
    """Yield the best formulas, the best of each smaller size (a Pareto front), and the constant."""
    fits: list[Fit] = sorted([*search.fitted_laws, *search.forms.values()], key=_score)
    target = search.target
    chosen = _best_distinct(search, fits)
    best = chosen[0].score
    for count in range(1, chosen[0].n_parameters):
        chosen += [fit for fit in fits if fit.n_parameters == count and fit.score > best][:1]
    chosen += [fit for fit in search.forms.values() if not fit.complexity]
    for fit in chosen:
        complexity = fit.complexity
        # Where a named law gives the same curve, it is shown, but with the lower complexity.
        fit = next((law for law in search.fitted_laws if _are_equivalent(law, fit, target)), fit)
        if isinstance(fit, FittedLaw):
            right, names = fit.law.format_formula(columns[fit.position], taken)
            params = dict(zip(names, fit.params.tolist(), strict=True))
            meanings = dict(zip(names, fit.law.meanings.values(), strict=True))
            yield Candidate(right, params, complexity, fit.law.name, meanings)
        elif not complexity:
            name = unused_name("constant", taken)
            yield Candidate(name, {name: fit.terms[0].weight}, 0, "constant", {name: "the mean"})
        else:
            try:
                terms = search.variables.canonicalise(fit.terms) or fit.terms
                yield Candidate(*format_form(terms, search.variables, columns, taken), complexity)
            except ArithmeticError:
                continue


def _are_equivalent(first: Fit | Candidate, second: Fit | Candidate, target: Target) -> bool:
    """Return whether two formulas fit so alike that they must be equal by algebra."""
    sizes = {(fit.n_parameters, bool(fit.complexity)) for fit in (first, second)}
    difference = target.deviance(first.cost) - target.deviance(second.cost)
    return len(sizes) == 1 and abs(difference) < _SAME


def _best_distinct(search: SymbolicRegression, fits: list[Fit]) -> list[Fit]:
    """Return the best distinct formulas, except those that score better with a part removed."""
    waiting, seen, kept, target = list(fits), list[Fit](), list[Fit](), search.target
    while waiting and len(kept) < _N_BEST and (len(seen) < _MOST_EXAMINED or not kept):
        fit = waiting.pop(0)
        if fit.complexity and any(_are_equivalent(fit, other, target) for other in seen):
            continue
        seen.append(fit)
        forms = search.fit_forms_now([search.to_form(fit)]) if isinstance(fit, FittedLaw) else [fit]
        simpler = [t for form in forms for t in (*prune(form.terms), *simplify(form, target))]
        better = [
            other
            for other in search.fit_forms_now(simpler)
            if other.n_parameters < fit.n_parameters and other.score < fit.score
        ]
        if better:
            waiting.insert(0, min(better, key=_score))
        else:
            kept.append(fit)
    return sorted(kept, key=_score) or fits[:1]


def search_again(
    one: Candidate, columns: Mapping[str, Array], target: Target, seed: int
) -> Candidate:
    """Return a finalist with the best parameters that the search of a formula's fit can find.

    So far it had only a few steps from its parent's values. Those stay unless others are clearly
    better, and any wave of theirs is one that the rows resolve.
    """
    names, start = list(one.params), np.array([*one.params.values()])
    curve = TapeCurve(one.expression, names, list(columns))
    if curve.is_linear or target.is_exact(cost := target.cost(one.at(columns))):
        return one
    batch = Batch.of(np.array(list(columns.values())), target.y, target.weight)
    best = multistart(LeastSquares(curve, batch), seed, _FINALIST_SEARCH, start)
    params = dict(zip(names, best.params[0, 0].tolist(), strict=True))
    waves = (node.args[0] for node in walk([one.expression]) if node.op in PERIODIC and node.varies)
    is_resolved = all(meets_nyquist(evaluate(angle, params, columns), np.pi) for angle in waves)
    gain = target.deviance(cost) - target.deviance(best.cost[0, 0])
    return replace(one, params=params) if is_resolved and gain > target.parameter_penalty else one


def rank_candidates(
    candidates: Iterable[Candidate], columns: Mapping[str, Array], target: Target
) -> list[Candidate]:
    """Refit each candidate on these rows, and return the distinct ones by description length.

    A candidate that is not finite, or whose values are spoilt by cancellation, is left out.
    """
    batch = Batch.of(np.array(list(columns.values())), target.y, target.weight)
    found = []
    for one in candidates:
        names = list(one.params)
        problem = LeastSquares(TapeCurve(one.expression, names, list(columns)), batch)
        solved = problem.solve(np.array([list(one.params.values())]), max_steps=100)
        one = replace(one, params=dict(zip(names, solved.params[0].tolist(), strict=True)))
        cost = target.cost(one.at(columns))
        if cost < np.inf and not _suffers_cancellation(one, columns, target, cost):
            score = target.description_length(cost, len(names), one.complexity)
            found.append(replace(one, cost=cost, score=score))

    found.sort(key=_score)
    return [
        one
        for i, one in enumerate(found)
        if not any(_are_equivalent(one, better, target) for better in found[:i])
    ]


def _suffers_cancellation(
    one: Candidate, columns: Mapping[str, Array], target: Target, cost: float
) -> bool:
    """Return whether a formula's rounding error is large enough to have been fitted to the noise.

    That can happen to 1e15·(1 + erf u) where erf u is nearly −1.
    """
    bound = evaluate(rounding_error(one.expression), one.params, columns)
    error = np.linalg.norm(bound * target.weight)
    size = np.linalg.norm(target.weight * target.y)
    return bool(error > max(_ROUNDING_TO_NOISE * np.sqrt(cost), _ROUNDING_TO_READINGS * size))
