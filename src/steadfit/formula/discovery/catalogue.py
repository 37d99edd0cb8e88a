"""The catalogue of named laws, which laws.toml lists, and the fit of one law."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.columns import unused_name
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import TapeCurve
from steadfit.formula.discovery.description_length import LAW_COMPLEXITY, Target
from steadfit.formula.discovery.expressions.forms import FREE_COMPLEXITY
from steadfit.formula.language.expression import Node, column, parameter
from steadfit.formula.language.parsing import parse_expression
from steadfit.formula.language.shapes import shape_functions
from steadfit.formula.language.statements import quote_name
from steadfit.formula.search.multistart import SearchBudget, search
from steadfit.formula.solvers.least_squares import LeastSquares

# A law that nearly fits is also extended and mutated as a form, so a short search is enough.
_SHORT_SEARCH = SearchBudget(starts=8, draws=24, steps=60, patience=0.1, doubt_patience=0.3)


@dataclass(frozen=True, eq=False)
class NamedLaw:
    name: str
    formula: str
    meanings: Mapping[str, str]

    @cached_property
    def curve(self) -> TapeCurve:
        return TapeCurve(parse_right_side(self.formula, self.meanings), list(self.meanings), ["x"])

    @cached_property
    def complexity(self) -> float:
        """Return the law's complexity penalty: a constant, plus more for each fitted exponent."""
        return LAW_COMPLEXITY + FREE_COMPLEXITY * len(re.findall(r"\^[a-z]", self.formula))

    def penalty(self, target: Target) -> float:
        return target.penalty(len(self.meanings), self.complexity)

    def format_formula(self, name: str, taken: Collection[str]) -> tuple[str, list[str]]:
        """Return the law's text with `name` for x, and its parameter names, renamed if `taken`."""
        names = {old: unused_name(old, taken) for old in self.meanings}
        words = names | {"x": quote_name(name)}
        text = re.sub(r"[A-Za-z]\w*", lambda word: words.get(word[0], word[0]), self.formula)
        return text, list(names.values())


class FittedLaw(NamedTuple):
    law: NamedLaw
    position: int  # The law is a function of this column.
    params: Array
    values: Array
    cost: float
    penalty: float
    score: float

    @property
    def n_parameters(self) -> int:
        return len(self.params)

    @property
    def complexity(self) -> float:
        return self.law.complexity


def parse_right_side(text: str, parameters: Collection[str]) -> Node:
    """Parse the right side of a formula, in which every name but the `parameters` is a column."""

    def resolve(name: str, backticked: bool) -> Node:
        return parameter(name) if name in parameters else column(name)

    return parse_expression(text, "formula", resolve, shape_functions([]))


@cache
def named_laws() -> tuple[NamedLaw, ...]:
    entries = tomllib.loads(files(__package__).joinpath("laws.toml").read_text(encoding="utf-8"))
    return tuple(NamedLaw(name, entry.pop("formula"), entry) for name, entry in entries.items())


@np.errstate(all="ignore")
def fit_law(
    law: NamedLaw, x: Array, position: int, target: Target, seed: int, start: Array | None = None
) -> FittedLaw | None:
    """Fit a law to one column, from `start` or by a search. Return None if it is not finite."""
    problem = LeastSquares(law.curve, Batch.of(x[position][None], target.y, target.weight))
    if start is None:
        start = np.zeros(len(law.meanings))
        if not law.curve.is_linear:
            start = search(problem, seed, _SHORT_SEARCH, np.nan * start).params[0, 0]
    solved = problem.solve(start[None], tolerance=1e-8)
    cost, penalty = float(solved.cost[0]), law.penalty(target)
    if not (cost < np.inf and np.isfinite(solved.params).all()):
        return None
    values = problem.trial(solved.params).fitted
    score = target.deviance(cost) + penalty
    return FittedLaw(law, position, solved.params[0], values, cost, penalty, score)
