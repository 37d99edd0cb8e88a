"""The few formulas that are worth showing, as text, each fitted again from that text."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from steadfit.core.data.columns import unused_name
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import TapeCurve
from steadfit.formula.discovery.catalogue import FittedLaw
from steadfit.formula.discovery.expressions.fitting import FittedForm
from steadfit.formula.discovery.expressions.pruning import cut, tidied
from steadfit.formula.discovery.expressions.writing import written
from steadfit.formula.discovery.scoring import Target
from steadfit.formula.discovery.searching import FormulaSearch
from steadfit.formula.language.expression import Node, column, evaluate, parameter
from steadfit.formula.language.parsing import read_expression
from steadfit.formula.solvers.least_squares import LeastSquares

_LEADING, _MOST_EXAMINED = 6, 30
_SAME = 0.003  # Formulas of one size whose deviances are this close are equal by algebra.

Fit = FittedForm | FittedLaw


@dataclass(frozen=True)
class Finalist:
    right: str
    params: Mapping[str, float]
    #: The charge for all but the parameters' values.
    spelling: float
    law: str = ""
    meanings: Mapping[str, str] = field(default_factory=dict)
    n_peaks: int | None = None
    #: These two are set by `ranked`.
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


def finalists_of(
    search: FormulaSearch, columns: Sequence[str], taken: Collection[str]
) -> Iterator[Finalist]:
    """The leaders, and the best with each smaller number of parameters."""
    fits: list[Fit] = sorted([*search.fitted_laws, *search.forms.values()], key=_score)
    chosen = _leaders(search, fits)
    best = chosen[0].score
    for count in range(1, chosen[0].n_parameters):
        chosen += [fit for fit in fits if fit.n_parameters == count and fit.score > best][:1]
    chosen += [fit for fit in search.forms.values() if not fit.size.charge]
    for fit in chosen:
        spelling = fit.law.spelling if isinstance(fit, FittedLaw) else fit.size.charge
        # Of the spellings of one curve, a named law is shown, and the cheapest is charged.
        fit = next((law for law in search.fitted_laws if _are_same(law, fit, search)), fit)
        if isinstance(fit, FittedLaw):
            right, names = fit.law.written(columns[fit.position], taken)
            params = dict(zip(names, fit.params.tolist(), strict=True))
            meanings = dict(zip(names, fit.law.meanings.values(), strict=True))
            yield Finalist(right, params, spelling, fit.law.name, meanings)
        elif not spelling:
            name = unused_name("constant", taken)
            yield Finalist(name, {name: fit.terms[0].weight}, 0, "constant", {name: "the mean"})
        else:
            try:
                terms = search.variables.standard(fit.terms) or fit.terms
                yield Finalist(*written(terms, search.variables, columns, taken), spelling)
            except ArithmeticError:
                continue


def _score(fit: Fit | Finalist) -> float:
    return fit.score


def _are_same(first: Fit, second: Fit, search: FormulaSearch) -> bool:
    apart = search.target.deviance(first.cost) - search.target.deviance(second.cost)
    alike = first.n_parameters == second.n_parameters and abs(apart) < _SAME
    return alike and all(isinstance(fit, FittedLaw) or fit.size.charge for fit in (first, second))


def _leaders(search: FormulaSearch, fits: list[Fit]) -> list[Fit]:
    """The best distinct formulas, less those that would be better without one of their parts."""
    waiting, seen, leaders = list(fits), list[Fit](), list[Fit]()
    while waiting and len(leaders) < _LEADING and (len(seen) < _MOST_EXAMINED or not leaders):
        fit = waiting.pop(0)
        if any(_are_same(fit, other, search) for other in seen):
            continue
        seen.append(fit)
        forms = search.fitted([search.form_of(fit)]) if isinstance(fit, FittedLaw) else [fit]
        simpler = [t for form in forms for t in (*cut(form.terms), *tidied(form, search.target))]
        better = [
            other
            for other in search.fitted(simpler)
            if other.n_parameters < fit.n_parameters and other.score < fit.score
        ]
        if better:
            waiting.insert(0, min(better, key=_score))
        else:
            leaders.append(fit)
    return sorted(leaders, key=_score) or fits[:1]


def ranked(
    finalists: Iterable[Finalist], columns: Mapping[str, Array], target: Target
) -> list[Finalist]:
    """Each solved in full on these rows, best first. One that is not finite on them is dropped."""
    batch = Batch.of(np.array(list(columns.values())), target.y, target.weight)
    found = []
    for one in finalists:
        names = list(one.params)
        free = np.tile([-np.inf, np.inf], (len(names), 1))
        problem = LeastSquares(TapeCurve(one.expression, names, list(columns), free), batch)
        solved = problem.solve(np.array([list(one.params.values())]), max_steps=100)
        one = replace(one, params=dict(zip(names, solved.params[0].tolist(), strict=True)))
        if (cost := target.cost(one.at(columns))) < np.inf:
            score = target.deviance(cost) + target.charge(len(names), one.spelling)
            found.append(replace(one, cost=cost, score=score))

    def repeats(one: Finalist, other: Finalist) -> bool:
        apart = abs(target.deviance(one.cost) - target.deviance(other.cost))
        alike = len(one.params) == len(other.params) and bool(one.spelling) == bool(other.spelling)
        return alike and apart < _SAME

    found.sort(key=_score)
    return [one for i, one in enumerate(found) if not any(repeats(one, o) for o in found[:i])]
