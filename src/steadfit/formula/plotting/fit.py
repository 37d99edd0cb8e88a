"""A fitted formula as its plots see it: its responses, its groups and its estimates."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.types import Array
from steadfit.formula.model import FormulaModel
from steadfit.formula.plotting.response import Response
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, GroupedFit


class Group(NamedTuple):
    """One group of a fit. A single fit is one group that has no name."""

    number: int = 0
    name: str = ""
    #: The codes of its warnings, as one text.
    warnings: str = ""
    r2: float = np.nan


@dataclass(frozen=True)
class FitView:
    """A single or grouped fit, with the rows that it was fitted to if they are at hand."""

    responses: list[Response]
    n_groups: int
    is_grouped: bool
    #: The cost at each step, if the solver was gradient descent.
    cost_history: Array
    _fit: FormulaFit

    @classmethod
    def of(cls, model: FormulaModel, table: pd.DataFrame | None, y: Array | None) -> Self:
        fit, each = model.fitted, model.by_response
        responses = [Response.of(one, table, y, len(each) > 1) for one in each]
        return cls(responses, len(fit.fits), isinstance(fit, GroupedFit), fit.history, fit)

    def first_groups(self, most: int) -> list[Group]:
        return self._groups(range(min(most, self.n_groups)))

    def worst_groups(self, most: int) -> list[Group]:
        """Return the groups that have a warning, and then those of the lowest R²."""
        order = self._fit.worst_first if isinstance(self._fit, GroupedFit) else [0]
        return self._groups(order[:most])

    def estimates(self) -> dict[str, Array]:
        """Return each group's value of the free parameters, or of all that differs by group."""
        fit = self._fit
        free = [name for name in fit.spec.equation.parameters if name not in fit.spec.fixed]
        names = fit.own if isinstance(fit, GroupedFit) else free
        return {name: fit.estimates[name].value for name in names}

    def intervals(self, name: str) -> Array:
        """Return each group's 95% interval for one of the `estimates`, shape (groups, 2)."""
        return self._fit.ends(self._fit.nodes[name], USUAL_LEVEL)

    def _groups(self, numbers: Iterable[int]) -> list[Group]:
        if not isinstance(fit := self._fit, GroupedFit):
            return [Group()]
        rows, r2 = list(numbers), fit.fits.quality.r2
        return list(map(Group, rows, fit.keys.names(rows), fit.codes[rows], r2[rows]))
