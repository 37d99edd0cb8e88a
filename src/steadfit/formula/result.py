"""All that a fit of a formula learned, of one table or of each of its groups."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import threads
from steadfit.core.data.columns import unused_name
from steadfit.core.familiar import RangeJudge
from steadfit.core.findings import Finding, warning
from steadfit.core.metrics import percentile_error
from steadfit.core.text import counted, number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Trial
from steadfit.formula.inference.bands import Forecast
from steadfit.formula.inference.fits import Estimates, Fits, Quantity
from steadfit.formula.inference.goodness import OF_RESPONSE
from steadfit.formula.inference.profiles import Profile
from steadfit.formula.inference.shape_measures import doses, peaks_of, shape_quantities
from steadfit.formula.language.expression import Node, parameter
from steadfit.formula.solvers.balancing import ResponseCells
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.records import of_groups
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

PERCENTILES = (80, 90)
#: The level of the intervals that a summary shows, and that a saved model keeps.
USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class FormulaFit:
    spec: Specification
    fits: Fits
    #: The index labels of the rows that a robust loss set aside.
    outliers: list[Any]
    #: The rows of the groups that have a profile. A saved model has only their usual intervals.
    rows: Batch | None = None
    saved_ends: Array | None = None  # (groups, p, 2)
    #: Of a single fit: the cost at each step of a descent and, unless its rows are kept, the
    #: `PERCENTILES` of its errors.
    history: Array = field(default_factory=lambda: np.empty(0))
    saved_percentiles: tuple[float, ...] | None = ()
    _ends: dict[float, Array] = field(default_factory=dict, repr=False)

    @cached_property
    def percentiles(self) -> tuple[float, ...]:
        if self.saved_percentiles is not None:
            return self.saved_percentiles
        assert self.rows is not None
        return percentile_errors(self.spec, self.rows, self.fits.params)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """The formula's parameters, fixed ones too, and then the derived quantities."""
        spec = self.spec
        nodes = {name: spec.resolved(parameter(name)) for name in spec.equation.parameters}
        for name, node in self.derived.items():
            nodes[unused_name(name, nodes)] = node
        return nodes

    @cached_property
    def derived(self) -> dict[str, Node]:
        spec = self.spec
        defined = {name: spec.resolved(node) for name, node in spec.equation.definitions.items()}
        return defined | shape_quantities(spec) | dict(spec.derived)

    @cached_property
    def each(self) -> list[Self]:
        """The fit as that of each response alone."""
        return [
            replace(
                self,
                spec=spec,
                fits=replace(self.fits, quality=self.fits.quality.of_response(k)),
                saved_percentiles=self.percentiles,
            )
            for k, spec in enumerate(self.spec.responses)
        ] or [self]

    @cached_property
    def estimates(self) -> dict[str, Estimates]:
        return {
            name: self.fits.estimates(self.spec.curve, node) for name, node in self.nodes.items()
        }

    @np.errstate(all="ignore")
    def covariances(self) -> tuple[Array, Array]:
        """The first group's covariance and correlation, for all the formula's parameters."""
        found = [self.estimates[name] for name in self.spec.equation.parameters]
        stderr = np.array([one.stderr[0] for one in found])
        parts = np.array([one.slopes[0] for one in found]) @ self.fits.uncertainty.root[0]
        known, unit = parts + 0 * stderr[:, None], parts / stderr[:, None]
        fixed = [name in self.spec.fixed for name in self.spec.equation.parameters]
        covariance = np.where(np.logical_or.outer(fixed, fixed), 0, known @ known.T)
        return covariance, np.clip(unit @ unit.T, -1, 1)

    def can_profile(self, level: float) -> bool:
        return self.rows is not None or level == USUAL_LEVEL or not self.fits.has_profile.any()

    def profile_ends(self, level: float) -> Array | None:
        """Each free parameter's interval (groups, p, 2), or NaN where there is no profile."""
        if self.rows is None:
            return self.saved_ends if level == USUAL_LEVEL else None
        if level not in self._ends:
            spec, groups = self.spec, np.flatnonzero(self.fits.has_profile)
            own, ends = of_groups(self.fits, groups), np.full((*self.fits.params.shape, 2), np.nan)
            with threads(None) as pool, np.errstate(all="ignore"):
                rows = self.rows
                if spec.has_own_levels:
                    cells = ResponseCells(rows, len(spec.responses))
                    usual = own.quality.by_response[..., OF_RESPONSE.index("usual_weight")]
                    rows = cells.scaled(usual / cells.usual_weights)
                at_fit = Residuals.at(LeastSquares(spec.curve, rows, pool), spec.loss, own.params)
                ends[groups] = Profile.of(at_fit, own.uncertainty, spec.curve.among(())).intervals(
                    level
                )
            self._ends[level] = ends
        return self._ends[level]

    def ends(self, node: Node, level: float, profiled: bool = True) -> Array:
        """The interval of a parameter or of an expression of them, shape (groups, 2)."""
        curve, found = self.spec.curve, self.fits.estimates(self.spec.curve, node)
        is_parameter = node.op == "parameter" and node.name not in curve.named(curve.given)
        logarithmic = node in doses(self.spec) and (profiled or not is_parameter)
        ends = self.fits.linear_ends(found, level, logarithmic)
        if is_parameter and profiled and (profile := self.profile_ends(level)) is not None:
            own = profile[:, curve.parameters.index(node.name)]
            return np.where(self.fits.has_profile[:, None], own, ends)
        return ends

    def quantity(
        self, node: Node, level: float, group: int = 0, profiled: bool = False
    ) -> Quantity:
        value, stderr, _ = self.fits.estimates(self.spec.curve, node)
        return Quantity(
            *map(float, (value[group], stderr[group], *self.ends(node, level, profiled)[group]))
        )

    def columns(self, level: float) -> list[tuple[str, Any]]:
        """Each quantity with its error and interval, and each fit's quality, as named columns."""
        quality, columns = self.fits.quality, list[tuple[str, Any]]()
        for name, found in self.estimates.items():
            values = found.value, found.stderr, *self.ends(self.nodes[name], level).T
            columns += zip(estimate_columns(name), values, strict=True)
        columns += [
            ("n_rows", quality.n_rows.astype(int)),
            ("rss", quality.rss),
            ("r2", quality.r2),
        ]
        for one in self.each if self.spec.responses else ():
            columns.append((f"r2_{one.spec.observed}", one.fits.quality.r2))
        if self.spec.variance_known:
            columns += [(self.spec.loss.statistic[0], quality.goodness), ("dof", quality.spare)]
            columns.append(("p_value", quality.p_value))
        columns += self.spec.loss.described(quality.of_noise).items()
        if not np.isnan(quality.lack_of_fit.p).all():
            columns.append(("lack_of_fit_p", quality.lack_of_fit.p))
        return columns

    def peak_table(self) -> pd.DataFrame:
        """The first group's peaks, with each measure's error and interval."""
        records = []
        for peak in peaks_of(self.spec):
            record: dict[str, str | float] = {"shape": peak.shape}
            for name, node in peak.measures.items():
                record |= dict(
                    zip(estimate_columns(name), self.quantity(node, USUAL_LEVEL), strict=True)
                )
            records.append(record)
        return pd.DataFrame(records)

    @property
    def curves(self) -> Fits:
        """The fits by which new rows are predicted."""
        return self.fits

    def groups_of(self, frame: pd.DataFrame) -> Array:
        """Each new row's group, or −1."""
        return np.zeros(len(frame), np.intp)

    def lacking(self, groups: Array) -> Array:
        """Why each of these groups has no curve, or ""."""
        return np.full(len(groups), "")

    def forecast(self, frame: pd.DataFrame) -> Forecast:
        spec, groups = self.spec, self.groups_of(frame)
        return Forecast(spec, self.curves, groups, spec.inputs(spec.completed(frame, groups)).T)

    def forecast_findings(self, forecast: Forecast) -> list[Finding]:
        """A warning for each column that goes beyond the range that was fitted."""
        findings = []
        for position, (name, rows) in enumerate(forecast.beyond_range().items()):
            if rows.any():
                low, high = map(
                    number, self.curves.ranges[forecast.groups[rows.argmax()], position]
                )
                span = (
                    f"that was fitted ({low} to {high})" if len(self.fits) == 1 else "of its group"
                )
                message = (
                    f"{quoted(name)} is outside the range {span} in {counted(rows.sum(), 'row')}. "
                    "The prediction there holds only if the formula does."
                )
                findings.append(warning("extrapolation", message))
        if self.spec.equation.processes and (count := int(forecast.unsolved().sum())):
            cause = "the equation has no root there"
            if self.spec.equation.rates:
                cause = "they lie before the initial values, or the solution blows up before them"
            message = f"There is no prediction for {counted(count, 'row')}: {cause}."
            findings.append(warning("no_solution", f"{message} Predict nearer to the fitted rows."))
        return findings

    def judge(self) -> RangeJudge:
        low, high = self.fits.ranges.T  # NaN for a group that was not fitted.
        ends = zip(np.fmin.reduce(low, 1).tolist(), np.fmax.reduce(high, 1).tolist(), strict=True)
        return RangeJudge(dict(zip(self.spec.curve.columns, ends, strict=True)))


@np.errstate(all="ignore")
def percentile_errors(spec: Specification, rows: Batch, params: Array) -> tuple[float, ...]:
    fitted = Trial(spec.curve, rows, params).fitted
    observed, fitted = (spec.in_target_units(side, rows.x) for side in (rows.y, fitted))
    return tuple(percentile_error(observed, fitted, percentile) for percentile in PERCENTILES)


def estimate_columns(name: str) -> list[str]:
    """What a table calls a quantity's value, standard error and interval."""
    return [name, f"{name}_stderr", f"{name}_lower", f"{name}_upper"]


def table_of(columns: Iterable[tuple[str, Any]]) -> pd.DataFrame:
    """A column whose name is taken gets a suffix."""
    table: dict[str, Any] = {}
    for name, values in columns:
        table[unused_name(name, table)] = values
    return pd.DataFrame(table)
