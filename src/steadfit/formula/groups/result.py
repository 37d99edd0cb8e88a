"""The fits of all groups, and the tables that are made of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.columns import select
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, warning
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.formula.groups.comparisons import ratios
from steadfit.formula.groups.findings import UNFITTED
from steadfit.formula.groups.keys import Keys
from steadfit.formula.groups.laplace import ParameterRoles
from steadfit.formula.groups.population import Population
from steadfit.formula.groups.potency import DoseScale
from steadfit.formula.inference.bands import Forecast
from steadfit.formula.inference.fits import Fits, Quantity
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, table_of

_UNKNOWN = "its group is not one of those fitted"


@dataclass(frozen=True, kw_only=True)
class GroupedFit(FormulaFit):
    keys: Keys
    roles: ParameterRoles
    #: With random parameters, what the groups were drawn from.
    population: Population | None
    #: The groups that have each warning, by its code.
    warnings: Mapping[str, Array]
    #: With shared parameters, the test against separate values.
    test: FTest | None

    @property
    def shared(self) -> Array:
        return self.roles.shared

    @cached_property
    def curves(self) -> Fits:
        return self.population.beside(self.fits, self.roles) if self.population else self.fits

    def totals(self) -> dict[str, float]:
        """Of all groups together. A mixed fit has a likelihood of its own, and no criteria here."""
        spec, quality = self.spec, self.fits.quality
        criteria = quality.criteria(spec, pooled=bool(self.shared.any()))
        goodness = quality.goodness[self.fits.fitted].sum()
        return {"rss": float(np.nansum(quality.rss)), spec.loss.statistic[0]: float(goodness)} | (
            dict.fromkeys(criteria, np.nan) if self.population else criteria
        )

    def of_population(self, level: float = USUAL_LEVEL) -> dict[str, Quantity]:
        if self.population is None:
            return {}
        return self.population.quantities(self.spec.curve, self.roles, level)

    @property
    def between(self) -> dict[str, float]:
        if self.population is None:
            return {}
        random = self.roles.random
        return dict(
            zip(
                self.spec.curve.named(random), self.population.between[random].tolist(), strict=True
            )
        )

    @cached_property
    def dose_scale(self) -> DoseScale | None:
        """The parameter that scales the dose, if the groups share all the others."""
        own = self.spec.curve.named(~self.shared)
        if len(own) > 1 or self.test is None:
            return None
        try:
            scale = DoseScale.of(self.spec.equation, [*self.spec.fixed, *self.shared_names])
        except SteadfitError:
            return None
        return scale

    def potencies(self, reference: int, level: float) -> Array:
        """Each group's, with its interval, shape (3, groups)."""
        if self.dose_scale is None:
            name = DoseScale.of(self.spec.equation, self.spec.fixed).name
            raise SteadfitError(
                f"A potency compares parallel curves, so name every parameter but {quoted(name)} "
                "in `shared=`."
            )
        return self.dose_scale.potencies(self.ratios(reference, level)[self.dose_scale.name])

    def potency_table(self, reference: int, level: float) -> pd.DataFrame:
        others = np.delete(np.arange(len(self.keys)), reference)
        found = zip(
            ("potency", "lower", "upper"), self.potencies(reference, level)[:, others], strict=True
        )
        p_value = np.full(len(others), self.test.p if self.test else np.nan)
        return self.beside_keys([*found, ("parallelism_p", p_value)], others)

    @cached_property
    def shared_names(self) -> list[str]:
        return self.spec.curve.named(self.shared)

    @cached_property
    def own(self) -> list[str]:
        """The quantities that may differ from group to group."""
        return [name for name, node in self.nodes.items() if node.parameters - {*self.shared_names}]

    @cached_property
    def codes(self) -> Array:
        """Each group's warnings, as one text."""
        codes = np.full(len(self.keys), "", dtype=object)
        for code, hit in self.warnings.items():
            codes[hit] = np.where(codes[hit] == "", code, codes[hit] + f", {code}")
        return codes

    @cached_property
    def worst_first(self) -> Array:
        return np.lexsort([np.nan_to_num(self.fits.quality.r2, nan=-np.inf), self.codes == ""])

    def table(self) -> pd.DataFrame:
        columns = [(name, found.value) for name, found in self.estimates.items()]
        columns += [(f"{name}_stderr", found.stderr) for name, found in self.estimates.items()]
        return self.beside_keys([*columns, ("rss", self.fits.quality.rss), self._findings_column()])

    def full_table(self, level: float) -> pd.DataFrame:
        return self.beside_keys([*self.columns(level), self._findings_column()])

    def ratios(self, reference: int, level: float) -> dict[str, Array]:
        """For each quantity: its ratio to the reference's, and the interval, shape (3, groups)."""
        compare = partial(ratios, self.fits.uncertainty, self.shared, reference, level)
        return {name: compare(self.estimates[name], self.is_linear(name)) for name in self.own}

    def is_linear(self, name: str) -> bool:
        """Whether this is a parameter that the curve is linear in."""
        return name in self.spec.curve.named(self.spec.curve.linear)

    def ratio_table(self, reference: int, level: float) -> pd.DataFrame:
        found = self.ratios(reference, level)
        others = np.delete(np.arange(len(self.keys)), reference)
        values = np.hstack([np.empty((3, 0)), *(ends[:, others] for ends in found.values())])
        columns: list[tuple[str, Any]] = [("parameter", np.repeat(list(found), len(others)))]
        columns += zip(("ratio", "lower", "upper"), values, strict=True)
        return self.beside_keys(columns, np.tile(others, len(found)))

    def groups_of(self, frame: pd.DataFrame) -> Array:
        if frame.columns.empty:
            raise SteadfitError(
                f"Each group has its own curve, so give the readings as a table with the columns "
                f"{listed([*self.keys.by, self.spec.observed])}."
            )
        groups = self.keys.find(select(frame, self.keys.by))
        if self.population:
            return np.where((groups >= 0) & self.fits.fitted[groups], groups, len(self.keys))
        return groups

    def lacking(self, groups: Array) -> Array:
        reasons = np.full(len(self.keys) + 1, "", dtype=object)
        reasons[-1] = "" if self.population else _UNKNOWN
        for code in UNFITTED.keys() & self.warnings.keys():
            reasons[:-1][self.warnings[code]] = UNFITTED[code]
        return reasons[groups]

    def forecast_findings(self, forecast: Forecast) -> list[Finding]:
        lacking = self.lacking(forecast.groups)
        findings = [
            warning(
                "no_curve",
                f"{counted(count, 'row has', 'rows have')} no prediction, as {reason}. Fit that "
                "group first.",
            )
            for reason, count in Counter(lacking[lacking != ""]).items()
        ]
        return findings + super().forecast_findings(forecast)

    def beside_keys(
        self, columns: Sequence[tuple[str, Any]], groups: Array | None = None
    ) -> pd.DataFrame:
        keys = self.keys.frame if groups is None else self.keys.frame.take(groups)
        return table_of([*((name, column.array) for name, column in keys.items()), *columns])

    def _findings_column(self) -> tuple[str, Any]:
        return "findings", pd.array(self.codes, dtype="str")
