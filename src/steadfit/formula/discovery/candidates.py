"""The few formulas that are worth showing, as text, each fitted again from that text."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from steadfit.core.data.columns import unused_name
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import TapeCurve
from steadfit.formula.discovery.catalogue import FittedLaw
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.fitting import FittedForm
from steadfit.formula.discovery.expressions.printing import format_form
from steadfit.formula.discovery.expressions.pruning import prune, simplify
from steadfit.formula.discovery.symbolic_regression import SymbolicRegression
from steadfit.formula.language.expression import Node, column, evaluate, parameter
from steadfit.formula.language.parsing import read_expression
from steadfit.formula.solvers.least_squares import LeastSquares

_N_BEST, _MOST_EXAMINED = 6, 30
_SAME = 0.003  # Formulas of one size whose deviances are this close are equal by algebra.

Fit = FittedForm | FittedLaw


@dataclass(frozen=True)
class Candidate:
    right: str
    params: Mapping[str, float]
    #: The charge for all but the parameters' values.
    complexity: float
    law: str = ""
    meanings: Mapping[str, str] = field(default_factory=dict)
    n_peaks: int | None = None
    #: These two are set by `rank_candidates`.
    cost: float = np.nan
    score: float = np.nan

    @property
    def expression(self) -> Node:
        def resolve(name: str, backticked: bool) -> Node:
            return parameter(name) if name in self.params else column(name)

        return read_expression(self.right, "formula", resolve)

    def at(self, columns: Mapping[str, Array]) -> Array:
        values = evaluate(self.expression, self.params, columns)
        return np.broadcast_to(values, np.shape(next(iter(columns.values()))))


def select_candidates(
    search: SymbolicRegression, columns: Sequence[str], taken: Collection[str]
) -> Iterator[Candidate]:
    """The leaders, and the best with each smaller number of parameters."""
    fits: list[Fit] = sorted([*search.fitted_laws, *search.forms.values()], key=_score)
    chosen = _best_distinct(search, fits)
    best = chosen[0].score
    for count in range(1, chosen[0].n_parameters):
        chosen += [fit for fit in fits if fit.n_parameters == count and fit.score > best][:1]
    chosen += [fit for fit in search.forms.values() if not fit.size.complexity]
    for fit in chosen:
        complexity = fit.law.complexity if isinstance(fit, FittedLaw) else fit.size.complexity
        # Of the spellings of one curve, a named law is shown, and the cheapest is charged.
        fit = next((law for law in search.fitted_laws if _are_same(law, fit, search)), fit)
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


def _score(fit: Fit | Candidate) -> float:
    return fit.score


def _are_same(first: Fit, second: Fit, search: SymbolicRegression) -> bool:
    apart = search.target.deviance(first.cost) - search.target.deviance(second.cost)
    alike = first.n_parameters == second.n_parameters and abs(apart) < _SAME
    return alike and all(
        isinstance(fit, FittedLaw) or fit.size.complexity for fit in (first, second)
    )


def _best_distinct(search: SymbolicRegression, fits: list[Fit]) -> list[Fit]:
    """The best distinct formulas, less those that would be better without one of their parts."""
    waiting, seen, kept = list(fits), list[Fit](), list[Fit]()
    while waiting and len(kept) < _N_BEST and (len(seen) < _MOST_EXAMINED or not kept):
        fit = waiting.pop(0)
        if any(_are_same(fit, other, search) for other in seen):
            continue
        seen.append(fit)
        forms = search.fit_forms_now([search.to_form(fit)]) if isinstance(fit, FittedLaw) else [fit]
        simpler = [
            t for form in forms for t in (*prune(form.terms), *simplify(form, search.target))
        ]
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


def rank_candidates(
    candidates: Iterable[Candidate], columns: Mapping[str, Array], target: Target
) -> list[Candidate]:
    """Each solved in full on these rows, best first. One that is not finite on them is dropped."""
    batch = Batch.of(np.array(list(columns.values())), target.y, target.weight)
    found = []
    for one in candidates:
        names = list(one.params)
        free = np.tile([-np.inf, np.inf], (len(names), 1))
        problem = LeastSquares(TapeCurve(one.expression, names, list(columns), free), batch)
        solved = problem.solve(np.array([list(one.params.values())]), max_steps=100)
        one = replace(one, params=dict(zip(names, solved.params[0].tolist(), strict=True)))
        if (cost := target.cost(one.at(columns))) < np.inf:
            score = target.deviance(cost) + target.penalty(len(names), one.complexity)
            found.append(replace(one, cost=cost, score=score))

    def repeats(one: Candidate, other: Candidate) -> bool:
        apart = abs(target.deviance(one.cost) - target.deviance(other.cost))
        alike = len(one.params) == len(other.params) and bool(one.complexity) == bool(
            other.complexity
        )
        return alike and apart < _SAME

    found.sort(key=_score)
    return [one for i, one in enumerate(found) if not any(repeats(one, o) for o in found[:i])]
