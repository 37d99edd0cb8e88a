"""A search for a formula as its plots see it: the ranked formulas, and the rows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.types import Array
from steadfit.formula.discovery.result import Discovery
from steadfit.formula.discovery.verdicts import extended_range
from steadfit.formula.plotting.readings import NO_READINGS, Readings


class RankedFormula(NamedTuple):
    rank: int
    n_parameters: int
    rmse: float
    verdict: str
    columns: Collection[str]
    #: Evaluates the formula on columns, of which the first gives the length.
    predict: Callable[[Mapping[str, Any]], Array]


@dataclass(frozen=True)
class DiscoveryView:
    """The formulas that a search found, best first, and the readings under the best one."""

    target: str
    formulas: list[RankedFormula]
    readings: Readings
    #: Each searched column's values or, without a table, its least and greatest.
    columns: Mapping[str, Array]
    #: Where the best formulas differ by more than the noise, or nothing.
    measure_next: Mapping[str, float]

    @classmethod
    def of(cls, found: Discovery, table: pd.DataFrame | None, y: Array | None) -> Self:
        ranking, formulas = found.fitted, []
        for rank, (one, _, rmse, _, verdict) in enumerate(ranking.entries, 1):
            used = one.expression.names("column")
            formulas.append(RankedFormula(rank, len(one.params), rmse, verdict, used, one.at))
        readings, columns = NO_READINGS, {n: np.array(ends) for n, ends in ranking.ranges.items()}
        if table is not None and y is None and ranking.target in table.columns:
            y = numbers(table[ranking.target])
        if table is not None and y is not None and set(columns) <= set(table.columns):
            inputs = pd.DataFrame({name: numbers(table[name]) for name in columns})
            readings = Readings.unfitted(inputs, pd.Series(y), {})
            readings = readings.take(np.isfinite(y) & inputs.notna().all(axis=1).to_numpy())
            columns = {name: readings.x(name) for name in columns}
            readings = replace(readings, fitted=formulas[0].predict(columns))
        disagreement = ranking.disagreement
        measure_next = disagreement.place if disagreement and disagreement.noises >= 1 else {}
        return cls(ranking.target, formulas, readings, columns, measure_next)

    def compared_range(self, column: str) -> tuple[float, float]:
        """Return the range over which the formulas were compared, a little beyond the data."""
        return extended_range(self.columns[column])
