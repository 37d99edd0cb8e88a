"""All that a fit by groups learned: each group's fit, and the comparisons between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.columns import select
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import setting
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.formula.groups.findings import UNFITTED
from steadfit.formula.groups.population import Population, PopulationResult
from steadfit.formula.inference.bands import Prediction
from steadfit.formula.inference.fits import Estimates, Fits, Quantity, ratios
from steadfit.formula.inference.inversion import NEW_GROUP
from steadfit.formula.inference.nested_tests import NestedTest
from steadfit.formula.inference.noise_values import pooled_noise
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.language.expression import constant, substitute
from steadfit.formula.language.treatments import stem
from steadfit.formula.noise.life import NOISE_SCALE
from steadfit.formula.problem.roles import DoseScale, ParameterRoles
from steadfit.formula.problem.rows import Keys
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, table_of
from steadfit.formula.solvers.records import select_groups

_UNKNOWN = "its group is not one of those fitted"


@dataclass(frozen=True, kw_only=True)
class GroupedFit(FormulaFit):
    """The result of a fit by groups, which adds their keys and the comparisons between them."""

    keys: Keys
    roles: ParameterRoles
    #: In a mixed model, the population that the groups were drawn from.
    population: Population | None
    #: The groups that have each warning, by its code.
    warnings: Mapping[str, Array]
    #: The F-test of the shared parameters against separate values, if any are shared.
    test: FTest | None
    #: If several are shared, the test of each one while the others stay shared.
    shared_tests: Mapping[str, NestedTest]

    @property
    def by(self) -> list[str]:
        return self.keys.by

    @cached_property
    def curves(self) -> Fits:
        population = self.population
        return population.with_new_group(self.fits, self.roles) if population else self.fits

    @cached_property
    def estimates(self) -> dict[str, Estimates]:
        """Return each group's quantities, with none at a level that only other groups had."""
        curve, equation = self.spec.curve, self.spec.equation
        found = {name: self.fits.estimates(curve, node) for name, node in self.nodes.items()}
        only = equation.treatments[0] if len(equation.treatments) == 1 else None
        for name in self.own if self.population else ():
            one = equation.indexed.get(stem(name), only)
            if one and one.between_groups and name in (names := one.names(stem(name))):
                codes = self.fits.ranges[:, curve.columns.index(one.column), 0]
                blank = np.where(codes == one.codes[names.index(name)], 0, np.nan)
                value, stderr, slopes = found[name]
                found[name] = Estimates(value + blank, stderr + blank, slopes)
        return found

    def reference(self, key: Any = None) -> int:
        """Return the number of the reference group, which ratios and potencies compare with.

        It is named by `key`, or else by the setting `reference`, or else is the first group fitted.
        """
        key = self.spec.settings.reference if key is None else key
        first = int(self.fits.fitted.argmax())
        return first if key is None else self.keys.position(key, "reference")

    def totals(self) -> dict[str, float]:
        """Return the RSS, χ² and information criteria of all groups."""
        spec, quality = self.spec, self.fits.quality
        chi2 = float(quality.chi2[self.fits.fitted].sum())
        sums = {"rss": float(np.nansum(quality.rss)), spec.loss.statistic[0]: chi2}
        if self.population is None:
            return sums | quality.criteria(spec, pooled=bool(self.roles.shared.any()))
        # The marginal likelihood counts the means and the variances, and not the groups' values.
        size, first = len(self._effects), np.flatnonzero(self.fits.fitted)[:1]
        counted = len(spec.start) + (size * (size + 1) // 2 if self.is_correlated else size)
        n_rows = quality.n_rows[self.fits.fitted].sum(keepdims=True)
        whole = replace(
            select_groups(quality, first),
            n_rows=n_rows,
            residual_dof=n_rows - counted,
            deviance=np.array([self.population.deviance]),
        )
        return sums | whole.criteria(spec, pooled=True)

    def population_estimates(self, level: float = USUAL_LEVEL) -> dict[str, Quantity]:
        """Return the population's value of each random and shared parameter."""
        names = [name for name in self.spec.equation.parameters if name not in self.spec.fixed]
        return self._of_population(names, level)

    def _of_population(self, names: Sequence[str], level: float) -> dict[str, Quantity]:
        """Return those of these quantities that hold no parameter of each group's own."""
        curve, population = self.spec.curve, self.population
        return {
            name: population.quantity(curve, self.roles, self.nodes[name], level, self.fits)
            for name in names
            if population and not self.roles.own[curve.among(self.nodes[name].parameters)].any()
        }

    def population_result(self, level: float = USUAL_LEVEL) -> PopulationResult | None:
        """Return all that a report says of the population, or None if this is no mixed fit."""
        if self.population is None:
            return None
        derived = [name for name in self.nodes if name not in self.spec.equation.parameters]
        return PopulationResult(
            self.population_estimates(level),
            self._of_population(derived, level),
            self.between,
            [name for name, at in self._effects.items() if self.roles.logs[at]],
            self.between_correlation,
            self.is_correlated,
            pooled_noise(self.spec, self.fits),
            -self.population.deviance / 2,
            self.totals()["aic"],
        )

    @property
    def _effects(self) -> dict[str, int]:
        """Return each random parameter's position, by a name that any levels of it have too."""
        names, firsts = self.spec.curve.parameters, self.spec.contrasts.values()
        return {
            stem(names[at]) if names[at] in firsts else names[at]: int(at)
            for at in np.flatnonzero(self.roles.random)
        }

    @property
    def is_correlated(self) -> bool:
        return self.population is not None and self.population.is_correlated

    @property
    def between(self) -> dict[str, float]:
        """Return each random parameter's standard deviation between groups."""
        if self.population is None:
            return {}
        return {name: float(self.population.between[at]) for name, at in self._effects.items()}

    @property
    def between_correlation(self) -> pd.DataFrame:
        """Return the correlations of the random parameters between groups."""
        if self.population is None:
            return pd.DataFrame()
        names, at = list(self._effects), list(self._effects.values())
        return pd.DataFrame(self.population.correlation[np.ix_(at, at)], names, names)

    @cached_property
    def dose_scale(self) -> DoseScale | None:
        """Return the parameter that scales the dose, if the groups share all the others."""
        own = self.spec.curve.named(~self.roles.shared)
        if len(own) > 1 or self.test is None:
            return None
        try:
            return DoseScale.of(self.spec.equation, [*self.spec.fixed, *self.shared_names])
        except SteadfitError:
            return None

    def potencies(self, reference: int, level: float) -> Array:
        """Return each group's relative potency and its interval, shape (3, groups)."""
        if self.dose_scale is None:
            name = DoseScale.of(self.spec.equation, self.spec.fixed).name
            raise SteadfitError(
                f"A potency compares parallel curves, so name every parameter but {quoted(name)} "
                "in " + setting("shared") + ", or give " + setting("parallel", True) + "."
            )
        return self.dose_scale.potencies(self.ratios(reference, level)[self.dose_scale.name])

    def potency_table(self, reference: int, level: float) -> pd.DataFrame:
        others = np.delete(np.arange(len(self.keys)), reference)
        values = self.potencies(reference, level)[:, others]
        found = zip(("potency", "lower", "upper"), values, strict=True)
        p_value = np.full(len(others), self.test.p if self.test else np.nan)
        return self.table_with_keys([*found, ("parallelism_p", p_value)], others)

    @cached_property
    def shared_names(self) -> list[str]:
        return self.spec.curve.named(self.roles.shared)

    @cached_property
    def own(self) -> list[str]:
        """Return the names of the parameters and derived quantities that can differ by group."""
        has_own_noise, shared = self.roles.own.all(), {*self.shared_names}
        nodes = self.nodes.items()
        return [name for name, n in nodes if n.parameters - shared or (n.varies and has_own_noise)]

    @cached_property
    def codes(self) -> Array:
        """Return one string for each group, with the codes of its warnings joined by commas."""
        codes = np.full(len(self.keys), "", dtype=object)
        for code, hit in self.warnings.items():
            codes[hit] = np.where(codes[hit] == "", code, codes[hit] + f", {code}")
        return codes

    @cached_property
    def worst_first(self) -> Array:
        """Return the groups in order: those with a warning first, and then the worst fits.

        They go by `rms_residuals` or, without those, by rising R², and last if that is unknown.
        """
        merit = self.fits.quality.r2 if self.rms_residuals is None else -self.rms_residuals
        return np.lexsort([merit, self.fits.fitted, self.codes == ""])

    @cached_property
    def rms_residuals(self) -> Array | None:
        """Return each group's root mean square residual, in σ if known, or None if not comparable.

        Groups that are fitted jointly share their noise, and may have too few readings for an R².
        """
        if self.roles.own.all() or self.spec.responses:
            return None
        quality = self.fits.quality
        squares = quality.chi2 if self.spec.variance_known else quality.rss
        return np.asarray(np.sqrt(squares / quality.n_rows))

    def table(self) -> pd.DataFrame:
        columns = [(name, found.value) for name, found in self.estimates.items()]
        columns += [(f"{name}_stderr", found.stderr) for name, found in self.estimates.items()]
        return self._with_findings([*columns, ("rss", self.fits.quality.rss)])

    def full_table(self, level: float) -> pd.DataFrame:
        return self._with_findings(self.columns(level))

    def ratios(self, reference: int, level: float) -> dict[str, Array]:
        """Return each quantity's ratios to the reference group, with intervals, (3, groups)."""
        compare = partial(ratios, self.fits.uncertainty, self.roles.shared, reference, level)
        found = self.estimates
        if self.spec.loss.is_life and not self.roles.own.all():  # One shape cancels in a ratio.
            held = {NOISE_SCALE: constant(np.nanmax(self.fits.quality.noise))}
            found = {
                n: self.fits.estimates(self.spec.curve, substitute(self.nodes[n], held))
                for n in self.own
            }
        return {name: compare(found[name], self.is_linear(name)) for name in self.own}

    def is_linear(self, name: str) -> bool:
        """Return whether this is a parameter that the curve is linear in."""
        return name in self.spec.curve.named(self.spec.curve.linear)

    def ratio_table(self, reference: int, level: float) -> pd.DataFrame:
        found = self.ratios(reference, level)
        others = np.delete(np.arange(len(self.keys)), reference)
        values = np.hstack([np.empty((3, 0)), *(ends[:, others] for ends in found.values())])
        columns: list[tuple[str, Any]] = [("parameter", np.repeat(list(found), len(others)))]
        columns += zip(("ratio", "lower", "upper"), values, strict=True)
        return self.table_with_keys(columns, np.tile(others, len(found)))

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

    def no_curve_reasons(self, frame: pd.DataFrame, groups: Array) -> Array:
        reasons = np.full(len(self.keys) + 1, "", dtype=object)
        reasons[-1] = "" if self.population else _UNKNOWN
        for code in UNFITTED.keys() & self.warnings.keys():
            reasons[:-1][self.warnings[code]] = UNFITTED[code]
        return self._with_guesses(reasons[groups], frame, groups < 0)

    def new_group_reasons(self, frame: pd.DataFrame, groups: Array) -> Array:
        is_new = groups == len(self.keys)
        return self._with_guesses(np.where(is_new, NEW_GROUP, "").astype(object), frame, is_new)

    def _with_guesses(self, reasons: Array, frame: pd.DataFrame, is_unknown: Array) -> Array:
        """Return the reasons, with the name that each unknown key may be a typo of."""
        if len(unknown := np.flatnonzero(is_unknown)):
            guesses = self.keys.guess_keys(select(frame.take(unknown), self.keys.by))
            for name in set(guesses) - {""}:
                reasons[unknown[guesses == name]] += f" (did you mean {quoted(name)}?)"
        return reasons

    def findings_for(self, frame: pd.DataFrame, forecast: Prediction) -> list[Finding]:
        no_curve = self.no_curve_reasons(frame, forecast.groups)
        findings = [
            warning(
                "no_curve",
                f"{counted(count, 'row has', 'rows have')} no prediction, as {reason}. Fit that "
                "group first.",
            )
            for reason, count in Counter(no_curve[no_curve != ""]).items()
        ]
        return findings + super().findings_for(frame, forecast)

    def novelty_reasons(self, frame: pd.DataFrame, reasons: Array) -> Array:
        forecast = self.forecast(frame)
        for name, rows in forecast.beyond_range().items():
            reasons[rows & (reasons == "")] = f"{name} is outside the range seen in its group"
        borrowed = self.new_group_reasons(frame, forecast.groups)
        reasons = np.where(borrowed == "", reasons, borrowed)
        no_curve = self.no_curve_reasons(frame, forecast.groups)
        return np.where(no_curve == "", reasons, no_curve)

    def table_with_keys(
        self, columns: Sequence[tuple[str, Any]], groups: Array | None = None
    ) -> pd.DataFrame:
        """Return a table of the keys of these `groups`, or of all, followed by the `columns`."""
        keys = self.keys.frame if groups is None else self.keys.frame.take(groups)
        return table_of([*((name, column.array) for name, column in keys.items()), *columns])

    def _with_findings(self, columns: Sequence[tuple[str, Any]]) -> pd.DataFrame:
        return self.table_with_keys([*columns, ("findings", pd.array(self.codes, dtype="str"))])
