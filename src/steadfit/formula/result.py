"""All that a fit of a formula learned, and the intervals and predictions that follow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.budget import UNLIMITED, Budget
from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import threads
from steadfit.core.data.columns import unused_name
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import setting
from steadfit.core.metrics import percentile_error
from steadfit.core.novelty import RangeDetector
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.inference.bands import Prediction
from steadfit.formula.inference.contrasts import level_contrasts
from steadfit.formula.inference.fits import Estimates, Fits, Quantity
from steadfit.formula.inference.goodness import OF_RESPONSE
from steadfit.formula.inference.nested_tests import NestedTest
from steadfit.formula.inference.profiles import ProfileLikelihood, linear_model_interval
from steadfit.formula.inference.rate_bounds import bounded_specifications, positive_rates
from steadfit.formula.inference.shape_measures import doses, peaks_of, shape_quantities, widths
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, parameter
from steadfit.formula.noise.life import is_positive
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import ResponseCells
from steadfit.formula.solvers.records import select_groups
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

PERCENTILES = (80, 90)
#: The level of the intervals that a summary shows, and that a saved model keeps.
USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class FormulaFit:
    """The result of a fit. The first axis of its arrays is the group, of length 1 without `by`."""

    spec: Specification
    fits: Fits
    #: The index labels of the rows that a robust loss treats as outliers.
    outliers: list[Any]
    #: The rate constants (groups, p) that were bounded at zero, which a profile must respect.
    nonnegative: Array
    #: The rows that profile intervals need. A saved model has only the intervals at `USUAL_LEVEL`.
    rows: Batch | None = None
    saved_intervals: Array | None = None  # (groups, p, 2)
    #: The cost at each step of a gradient descent.
    history: Array = field(default_factory=lambda: np.empty(0))
    #: The `PERCENTILES` of a single fit's errors, or None to compute them from `rows` when asked.
    saved_percentiles: tuple[float, ...] | None = ()
    #: The intervals (groups, 2) of a saved model's derived quantities, by name.
    saved_derived: Mapping[str, Array] = field(default_factory=dict)
    #: The test of one value for all levels, for each parameter such as Vm[state] by its plain name.
    level_tests: Mapping[str, NestedTest] = field(default_factory=dict)
    #: The rows of every fitted group, which a posterior needs. They are neither saved nor pickled.
    fitted_rows: Batch | None = None
    _intervals: dict[tuple[Node, float], Array] = field(default_factory=dict, repr=False)

    @cached_property
    def percentiles(self) -> tuple[float, ...]:
        if self.saved_percentiles is not None:
            return self.saved_percentiles
        assert self.rows is not None
        return percentile_errors(self.spec, self.rows, self.fits.params)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """Return each parameter and derived quantity as an expression of the free parameters."""
        spec = self.spec
        nodes = {name: spec.resolved(parameter(name)) for name in spec.equation.parameters}
        for name, node in self.derived.items():
            nodes[unused_name(name, nodes)] = node
        return nodes

    @cached_property
    def derived(self) -> dict[str, Node]:
        spec = self.spec
        defined = {name: spec.resolved(node) for name, node in spec.equation.definitions.items()}
        return (
            defined | shape_quantities(spec) | level_contrasts(spec, self.fits) | dict(spec.derived)
        )

    @cached_property
    def each(self) -> list[Self]:
        """Return the fit split by response: a single-response fit for each fitted column."""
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
        curve = self.spec.curve
        return {name: self.fits.estimates(curve, node) for name, node in self.nodes.items()}

    @cached_property
    @np.errstate(all="ignore")
    def covariances(self) -> tuple[Array, Array]:
        """Return the first group's covariance and correlation matrices, of all parameters."""
        found = [self.estimates[name] for name in self.spec.equation.parameters]
        stderr = np.array([one.stderr[0] for one in found])
        parts = np.array([one.slopes[0] for one in found]) @ self.fits.uncertainty.root[0]
        known, unit = parts + 0 * stderr[:, None], parts / stderr[:, None]
        fixed = [name in self.spec.fixed for name in self.spec.equation.parameters]
        covariance = np.where(np.logical_or.outer(fixed, fixed), 0, known @ known.T)
        return covariance, np.clip(unit @ unit.T, -1, 1)

    def require_profile(self, level: float) -> None:
        """Raise an error if profile intervals at `level` need rows, which a saved model lacks."""
        if self.rows is None and level != USUAL_LEVEL and self.fits.has_profile.any():
            raise SteadfitError(
                f"A saved model holds no rows, so it has profile intervals only at level "
                f"{USUAL_LEVEL}. Use method='linear', or fit again."
            )

    def profile_intervals(self, level: float) -> Array | None:
        """Return the free parameters' profile intervals (groups, p, 2), with NaN for no profile."""
        if self.rows is None:
            return self.saved_intervals if level == USUAL_LEVEL else None
        nodes = map(parameter, self.spec.curve.parameters)
        return np.stack([self._profile(node, level) for node in nodes], axis=1)

    def derived_intervals(self) -> dict[str, Array]:
        """Return the intervals (groups, 2) of the other quantities, which a saved model keeps."""
        others = (name for name in self.nodes if name not in self.spec.curve.parameters)
        return {name: self.ends(self.nodes[name], USUAL_LEVEL) for name in others}

    def ends(self, node: Node, level: float, profiled: bool = True) -> Array:
        """Return the confidence intervals (groups, 2) of a parameter or of an expression.

        With `profiled`, they are profile-likelihood intervals where there are any. The others are
        Wald intervals.
        """
        # A quantity that holds the noise's scale, as B10 does, has no profile.
        if node.varies and is_positive(node):
            return self.fits.life_interval(self.spec.curve, node, level)
        found = self.fits.estimates(self.spec.curve, node)
        logarithmic = node in doses(self.spec) and (profiled or node.op != "parameter")
        ends = self.fits.wald_interval(found, level, logarithmic)
        if node.varies or not profiled:
            return ends
        if (known := found.stderr > 0).any():
            profile = self._profile(node, level)
            ends = np.where(known[:, None] & ~np.isnan(profile), profile, ends)
        # A shape is the same for either sign of a width, so its profile runs on through zero.
        return np.maximum(ends, 0) if node in widths(self.spec) else ends

    def intervals(self, name: str, level: float, profiled: bool = True) -> Array:
        """Return the `ends` of one of the `estimates`, in the groups that have a value of it."""
        ends = self.ends(self.nodes[name], level, profiled)
        return np.where(np.isnan(self.estimates[name].value)[:, None], np.nan, ends)

    def profile_within(self, budget: Budget) -> None:
        """Find and keep each quantity's usual profile interval, or raise `OutOfTime`."""
        for name, node in self.nodes.items():
            if (self.estimates[name].stderr > 0).any() and not node.varies:
                self._profile(node, USUAL_LEVEL, budget)

    def _profile(self, node: Node, level: float, budget: Budget = UNLIMITED) -> Array:
        """Return a quantity's profile intervals (groups, 2), with NaN where there is none."""
        if (node, level) in self._intervals:
            return self._intervals[node, level]
        curve, ends = self.spec.curve, np.full((len(self.fits), 2), np.nan)
        free = curve.among(node.parameters) & ~curve.given
        if node.op != "parameter" and free.sum() == 1:
            own = self._profile(parameter(curve.parameters[free.argmax()]), level, budget)
            ends = self.fits.transformed_interval(curve, node, free, own)
        elif node.op == "parameter":  # Where it has run off, a profile finds only rounding error.
            at = curve.parameters.index(node.name)
            ends[self.fits.runaway(curve)[:, at]] = curve.lower[at], curve.upper[at]
        (wanted,) = np.isnan(ends[self.fits.has_profile, 0]).nonzero()
        if self.rows is not None:
            groups = np.flatnonzero(self.fits.has_profile)[wanted]
            rates = self.nonnegative | positive_rates(self.spec, self.fits.params)
            for spec, members in bounded_specifications(self.spec, rates[groups]):
                fits = select_groups(self.fits, groups[members])
                rows = self.rows.take(wanted[members])
                ends[groups[members]] = _profile_interval(spec, fits, rows, node, level, budget)
        elif level == USUAL_LEVEL and self.saved_intervals is not None:
            saved = {self.nodes.get(name): values for name, values in self.saved_derived.items()}
            each = self.saved_intervals.swapaxes(0, 1)
            saved |= zip(map(parameter, curve.parameters), each, strict=True)
            ends = saved.get(node, ends).copy()
        if curve.is_linear and any(slope.parameters for slope in gradient(node, curve.parameters)):
            is_known = self.fits.estimates(curve, node).stderr > 0
            if len(groups := np.flatnonzero(is_known & ~self.fits.has_profile)):
                fit = self.fits.params[groups], select_groups(self.fits.uncertainty, groups)
                ends[groups] = linear_model_interval(curve, *fit, node, level)
        return self._intervals.setdefault((node, level), ends)

    def interval_findings(self, node: Node, level: float) -> list[Finding]:
        """Return a warning if a quantity has lost its profile interval with the rows, in saving."""
        if self.rows is not None or node.varies or not self.fits.has_profile.any():
            return []
        is_known = self.fits.estimates(self.spec.curve, node).stderr > 0
        if not (is_known & np.isnan(self._profile(node, level)[:, 0])).any():
            return []
        message = (
            "A saved model holds no rows, so this interval is linear, and may be off centre. For a "
            "profile interval, fit again, or name the quantity in "
            + setting("derived")
            + " before "
            "saving and keep to the 95% level."
        )
        return [warning("linear_interval", message)]

    def undefined_findings(self, nodes: Mapping[str, Node]) -> list[Finding]:
        """Return a warning if some of these quantities have no value in any group."""
        values = {name: self.fits.estimates(self.spec.curve, n).value for name, n in nodes.items()}
        names = [name for name, value in values.items() if np.isnan(value).all()]
        if not names or np.isnan(self.fits.uncertainty.stderr).all():  # Another finding says why.
            return []
        message = (
            f"At the fitted parameters there is no value for {listed(names)}. Look for a "
            "logarithm, root or power of a negative number, or a level that is never reached."
        )
        return [warning("undefined_quantity", message)]

    def quantity(self, node: Node, level: float, group: int = 0, profiled: bool = True) -> Quantity:
        """Return an expression's value, standard error and interval in one group."""
        value, stderr, _ = self.fits.estimates(self.spec.curve, node)
        lower, upper = self.ends(node, level, profiled)[group].tolist()
        return Quantity(float(value[group]), float(stderr[group]), lower, upper)

    def columns(self, level: float) -> list[tuple[str, Any]]:
        """Return named columns of the estimates, their intervals and the goodness of fit."""
        quality, columns = self.fits.quality, list[tuple[str, Any]]()
        for name, found in self.estimates.items():
            values = found.value, found.stderr, *self.intervals(name, level).T
            columns += zip(estimate_columns(name), values, strict=True)
        n_rows = quality.n_rows.astype(int)
        columns += [("n_rows", n_rows), ("rss", quality.rss), ("r2", quality.r2)]
        for one in self.each if self.spec.responses else ():
            columns.append((f"r2_{one.spec.observed}", one.fits.quality.r2))
        if self.spec.variance_known:
            columns += [(self.spec.loss.statistic[0], quality.chi2), ("dof", quality.residual_dof)]
            columns.append(("p_value", quality.p_value))
        columns += self.spec.loss.named_estimates(quality.nuisance).items()
        if not np.isnan(quality.lack_of_fit.p).all():
            columns.append(("lack_of_fit_p", quality.lack_of_fit.p))
        return columns

    def peak_table(self) -> pd.DataFrame:
        """Return the first group's peaks, with each measure's error and interval."""
        records = []
        for peak in peaks_of(self.spec):
            record: dict[str, str | float] = {"shape": peak.shape}
            for name, node in peak.measures.items():
                # A saved model has no profile of an unnamed measure, such as a skewed summit.
                profiled = len(node.parameters) == 1 or node in self.nodes.values()
                found = self.quantity(node, USUAL_LEVEL, profiled=profiled)
                record |= dict(zip(estimate_columns(name), found, strict=True))
            records.append(record)
        return pd.DataFrame(records)

    @property
    def by(self) -> list[str]:
        """Return the columns that tell the groups apart."""
        return []

    @property
    def curves(self) -> Fits:
        """Return the parameters and uncertainties, by group, that are used to predict new rows."""
        return self.fits

    def groups_of(self, frame: pd.DataFrame) -> Array:
        """Return the number of each new row's group, or −1 if the group is unknown."""
        return np.zeros(len(frame), np.intp)

    def no_curve_reasons(self, frame: pd.DataFrame, groups: Array) -> Array:
        """Return why each new row has no curve, or "". `groups` is what `groups_of` gives."""
        return np.full(len(groups), "")

    def new_group_reasons(self, frame: pd.DataFrame, groups: Array) -> Array:
        """Return that a new row gets a population's curve, not one of its own, or else no text."""
        return np.full(len(groups), "")

    def forecast(self, frame: pd.DataFrame) -> Prediction:
        """Return the fitted curves at new rows, from which their values and bands follow."""
        spec, groups = self.spec, self.groups_of(frame)
        return Prediction(spec, self.curves, groups, spec.inputs(spec.fill_inputs(frame, groups)).T)

    def findings_for(self, frame: pd.DataFrame, forecast: Prediction) -> list[Finding]:
        """Return warnings of extrapolation, and of rows where the equations have no solution."""
        findings = []
        for position, (name, rows) in enumerate(forecast.beyond_range().items()):
            if rows.any():
                group, span = forecast.groups[rows.argmax()], "of its group"
                if len(self.fits) == 1:
                    low, high = map(number, self.curves.ranges[group, position])
                    span = f"that was fitted ({low} to {high})"
                message = (
                    f"{quoted(name)} is outside the range {span} in {counted(rows.sum(), 'row')}. "
                    "The prediction there holds only if the formula does."
                )
                findings.append(warning("extrapolation", message, columns=[name]))
        for one in (one for one in self.spec.equation.treatments if one.unfitted):
            if count := int(one.is_unfitted(frame[one.column]).sum()):
                cause = f"{counted(count, 'row has', 'rows have')} no prediction, as the fit had "
                message = f"{cause}no usable row at that level of {quoted(one.column)}."
                findings.append(warning("no_curve", message, columns=[one.column]))
        if self.spec.equation.processes and (count := int(forecast.unsolved().sum())):
            cause = "the equation has no root there"
            if self.spec.equation.rates:
                cause = "they lie before the initial values, or the solution blows up before them"
            message = f"There is no prediction for {counted(count, 'row')}: {cause}."
            findings.append(warning("no_solution", f"{message} Predict nearer to the fitted rows."))
        return findings

    def novelty_reasons(self, frame: pd.DataFrame, reasons: Array) -> Array:
        """Return why each new row is unlike the fitted rows, or "" if it is not.

        `reasons` comes from the novelty detector. Only a fit by groups has reasons to add.
        """
        return reasons

    def range_detector(self) -> RangeDetector:
        """Return the detector of values outside the ranges of the fitted rows."""
        low, high = self.fits.ranges.T  # NaN for a group that was not fitted.
        ends = zip(np.fmin.reduce(low, 1).tolist(), np.fmax.reduce(high, 1).tolist(), strict=True)
        ranges = dict(zip(self.spec.curve.columns, ends, strict=True))
        return RangeDetector({name: ranges[name] for name in self.spec.equation.variables})


def with_noise_levels(spec: Specification, fits: Fits, rows: Batch, is_joint: bool) -> Batch:
    """Return the rows with the weights that the fit gave each response, or a far noisier group."""
    if spec.has_own_levels:
        cells = ResponseCells(rows, len(spec.responses))
        usual = fits.quality.by_response[..., OF_RESPONSE.index("usual_weight")]
        return cells.scaled(usual / cells.usual_weights)
    if not is_joint or spec.loss.counts:
        return rows
    variances = rows.group_sum(rows.weighted(np.ones(rows.n_rows)) ** -2) / rows.sizes
    return rows.reweighted(rows.weighted(rows.per_row(fits.quality.usual_weight * variances**0.5)))


@np.errstate(all="ignore")
def _profile_interval(
    spec: Specification, fits: Fits, rows: Batch, node: Node, level: float, budget: Budget
) -> Array:
    rows = with_noise_levels(spec, fits, rows, False)
    with threads(None) as pool:
        at_fit = Residuals.at(LeastSquares(spec.curve, rows, pool), spec.loss, fits.params)
        profile = ProfileLikelihood(at_fit, fits.uncertainty, spec.curve.among(()), budget)
        return profile.interval(node, level)


@np.errstate(all="ignore")
def percentile_errors(spec: Specification, rows: Batch, params: Array) -> tuple[float, ...]:
    """Return the 80th and 90th percentile errors: percentiles of |y − f|/|y| in target units."""
    fitted = Evaluation(spec.curve, rows, params).fitted
    observed, fitted = (spec.in_target_units(side, rows.x) for side in (rows.y, fitted))
    return tuple(percentile_error(observed, fitted, percentile) for percentile in PERCENTILES)


def estimate_columns(name: str) -> list[str]:
    """Return what a table calls a quantity's value, standard error and interval."""
    return [name, f"{name}_stderr", f"{name}_lower", f"{name}_upper"]


def table_of(columns: Iterable[tuple[str, Any]]) -> pd.DataFrame:
    """Return a table of named columns, in which a name that is taken gets a suffix."""
    table: dict[str, Any] = {}
    for name, values in columns:
        table[unused_name(name, table)] = values
    return pd.DataFrame(table)
