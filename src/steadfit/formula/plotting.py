"""The numbers that a formula's plots need: readings, curves, bands and groups. Nothing draws."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import numbers
from steadfit.core.data.censoring import censored_numbers
from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.history import dependence_of
from steadfit.formula.inference.shape_measures import peaks_of
from steadfit.formula.language.expression import evaluate
from steadfit.formula.language.processes import ImplicitRoot, columns_in
from steadfit.formula.language.statements import statement_texts
from steadfit.formula.model import FormulaModel
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.result import USUAL_LEVEL, FormulaFit

_INSTANT = 1e-6  # Within this share of the time axis, a jump is drawn as upright.


@dataclass(frozen=True)
class Readings:
    """The observations of one response. Each array has one entry a row, with NaN if unknown."""

    #: The columns that the model reads, under the table's index.
    inputs: pd.DataFrame
    y: Array
    #: −1 or 1 for a censored reading, which lies below or above `y`, and 0 for an exact one.
    sides: Array
    fitted: Array
    residuals: Array
    #: The known standard deviations of each reading's y and x.
    sigma: Array
    x_sigma: Array
    outlying: Array
    #: What the residuals are called where an axis has little room.
    short_residual_name: str = ""

    @classmethod
    def unfitted(cls, inputs: pd.DataFrame, y: pd.Series, censored: Mapping[str, str]) -> Self:
        """Return readings that have no fit. `censored` gives the words that stand for limits."""
        values, sides = censored_numbers(y, censored)
        unknown, outlying = np.full(len(y), np.nan), np.zeros(len(y), bool)
        return cls(inputs, values, sides, unknown, unknown, unknown, unknown, outlying)

    def __len__(self) -> int:
        return len(self.y)

    def x(self, column: str | None) -> Array:
        """Return each reading's value in a column or, given None, its fitted value."""
        return numbers(self.inputs[column]) if column and self else self.fitted

    def take(self, rows: Array) -> Self:
        """Return the readings at these positions, or where this mask is true."""
        if rows.dtype == bool and rows.all():  # Copying a million readings outlasts their fit.
            return self
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        arrays = {name: one for name, one in vars(self).items() if not isinstance(one, str)}
        return replace(self, **{name: values.take(rows) for name, values in arrays.items()})


#: The empty readings of a model that is plotted without its table.
NO_READINGS = Readings.unfitted(pd.DataFrame(), pd.Series(dtype=float), {})


def _fitted_readings(
    model: FormulaModel,
    fit: FormulaFit,
    table: pd.DataFrame | None,
    y: Array | None,
    column: str | None,
) -> tuple[Readings, str]:
    """Return the readings in the complete rows of a table, and what to call the residuals.

    `fit` is that of one of the model's responses, whose values are `y` or are in the table.
    `column` lies along the horizontal axis.
    """
    spec = fit.spec
    if table is None or not len(table) or (y is None and spec.observed not in table.columns):
        return NO_READINGS, ""
    inputs, observed = model.select_inputs(table), table[spec.observed] if y is None else y
    curve = fit.forecast(inputs)
    x_sigma: Any = spec.settings.x_sigma.get(column or "", np.nan)
    if isinstance(x_sigma, str):
        x_sigma = table.get(x_sigma, np.nan)
    readings = Readings.unfitted(inputs, pd.Series(observed), spec.settings.censored or {})
    readings = replace(
        readings,
        y=spec.noise.proportions(table, readings.y),
        fitted=curve.values(),
        sigma=np.full(len(table), spec.noise.of_new_rows(table)),
        x_sigma=np.full(len(table), x_sigma, float),
        outlying=table.index.isin(fit.outliers),
    )
    with np.errstate(all="ignore"):
        if counts := spec.loss.counts:
            noise = counts.relative_sd(readings.fitted, _noise_values(fit, readings))
            readings = replace(readings, sigma=readings.sigma * noise)
        residuals, name, detail = _scaled_residuals(fit, readings)
        if spec.noise.weight in table.columns:
            residuals = residuals * np.sqrt(numbers(table[spec.noise.weight]))
            name = f"weighted {name}"
    # A sigma known only up to a factor scales the residuals, but is not drawn as an error bar.
    sigma = np.where(spec.noise.absolute, readings.sigma, np.nan)
    complete = ~np.isnan(curve.x).any(axis=0) & spec.in_range(inputs)
    readings = replace(readings, residuals=residuals, sigma=sigma, short_residual_name=name)
    return readings.take(complete & np.isfinite(readings.y)), name + detail


def _scaled_residuals(fit: FormulaFit, readings: Readings) -> tuple[Array, str, str]:
    """Return residuals scaled to equal variance, their axis label, and a suffix for long labels."""
    equation, residuals = fit.spec.equation, readings.y - readings.fitted
    if np.isfinite(readings.sigma).any():
        return residuals / readings.sigma, "residual / σ", ""
    if equation.transformed:
        columns = {name: readings.x(name) for name in fit.spec.curve.columns}
        observed, fitted = (
            evaluate(equation.left, {}, columns | {equation.target: values})
            for values in (readings.y, readings.fitted)
        )
        lefts = [re.split("[=~]", text)[0].strip() for text in statement_texts(equation.text)]
        left = next((left for left in lefts if equation.target in left), lefts[-1])
        return observed - fitted, f"residual of {left}", ""
    values = _noise_values(fit, readings)
    return fit.spec.loss.variance.scale_residuals(residuals, readings.fitted, values)


def _noise_values(fit: FormulaFit, readings: Readings) -> NoiseValues:
    return NoiseValues.of(fit.curves.quality.nuisance[fit.groups_of(readings.inputs)])


class Trace(NamedTuple):
    """A curve at n increasing values of one column, with its 95% bands of shape (n, 2)."""

    x: Array
    y: Array
    confidence: Array
    prediction: Array


@dataclass(frozen=True)
class Response:
    """One response of a fit, ready to plot. Methods take a group's number, 0 for a single fit."""

    name: str
    columns: tuple[str, ...]
    #: The column on the horizontal axis, or None unless the curve depends on just one.
    column: str | None
    #: Whether it is one of several responses, or follows a rate equation or a convolution.
    is_system: bool
    has_peaks: bool
    readings: Readings
    residual_name: str
    _model: FormulaModel
    _fit: FormulaFit
    _table: pd.DataFrame | None
    #: The values at which a partial effect holds the other columns.
    _held: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: FormulaModel, fit: FormulaFit, table: pd.DataFrame | None, y: Array | None
    ) -> Self:
        """Return the plot data of one response. `fit` is that response's entry in `fitted.each`."""
        spec, equation = fit.spec, fit.spec.equation
        times = {one.along for one in equation.processes if not isinstance(one, ImplicitRoot)}
        axes = times or set(equation.own_columns)
        column = next(iter(axes)) if len(axes) == 1 else None
        is_system, has_peaks = bool(model.fitted.spec.responses or times), bool(peaks_of(spec))
        readings, residual_name = _fitted_readings(model, fit, table, y, column)
        name = f"proportion {equation.target}" if equation.trials else equation.target
        facts = name, spec.curve.columns, column, is_system, has_peaks
        return cls(*facts, readings, residual_name, model, fit, table)

    def left_out_readings(self, rows: pd.DataFrame | None) -> Readings:
        """Return the readings in rows that were not fitted."""
        # A row may have been left out for the very reason that it holds no number to draw.
        with suppress(SteadfitError):
            return _fitted_readings(self._model, self._fit, rows, None, self.column)[0]
        return NO_READINGS

    def readings_of(self, group: int) -> Readings:
        return self.readings.take(self._groups == group) if self.readings else self.readings

    def fitted_range(self, group: int, column: str) -> Array:
        """Return the least and the greatest value of a column that a group was fitted to."""
        return np.asarray(self._fit.fits.ranges[group, self.columns.index(column)])

    def partial_effect(self, column: str) -> Self:
        """Return the partial effect of one column in an ungrouped fit, with partial residuals.

        The other columns are held at their medians or, without a table, at mid-range. Each reading
        becomes that curve's value plus the reading's residual.
        """
        readings = self.readings
        held = {
            name: np.median(readings.x(name) if readings else self.fitted_range(0, name))
            for name in self.columns
            if name != column
        }
        if readings:
            curve = self._fit.forecast(readings.inputs.assign(**held)).values()
            readings = replace(readings, y=curve + readings.y - readings.fitted)
        return replace(self, column=column, readings=readings, _table=None, _held=held)

    def trace(self, group: int, grid: Array) -> Trace | None:
        """Return a group's curve and bands on the grid, or on the table's rows if it needs them."""
        fit, column = self._fit, self.column
        if column is None or not fit.fits.fitted[group]:
            return None
        if (rows := self._trace_rows(group, column, grid)) is None:
            return None
        x, curve = numbers(rows[column]), fit.forecast(rows)
        confidence = curve.confidence_band(USUAL_LEVEL)
        prediction = curve.prediction_band(USUAL_LEVEL, fit.spec.noise.of_new_rows(rows))
        return Trace(*(one[x.argsort()] for one in (x, curve.values(), confidence, prediction)))

    def peaks(self, x: Array) -> tuple[Array, list[Array]]:
        """Return a single fit's baseline at `x`, and each peak alone on top of that baseline."""
        spec, params = self._fit.spec, self._fit.fits.params
        named = spec.curve.by_name(params)
        peaks = [evaluate(peak.curve, named, {self.columns[0]: x}) for peak in peaks_of(spec)]
        baseline = spec.curve.values(params, Batch.at(x[None])) - np.sum(peaks, axis=0)
        tops = [spec.in_target_units(baseline + peak, x[None]) for peak in peaks]
        return spec.in_target_units(baseline, x[None]), tops

    @cached_property
    def _groups(self) -> Array:
        fit, inputs = self._fit, self.readings.inputs
        return fit.keys.find(inputs) if isinstance(fit, GroupedFit) else np.zeros(len(inputs))

    def _trace_rows(self, group: int, column: str, grid: Array) -> pd.DataFrame | None:
        """Return the rows at which to draw a curve, or None if that needs a table and none is here.

        They are the points of `grid`. A curve with doses or input columns needs the table's own
        rows too, and a convolution has only those.
        """
        fit, equation = self._fit, self._fit.spec.equation
        on_grid = pd.DataFrame({**self._held, column: grid})
        if isinstance(fit, GroupedFit):
            (key,) = fit.keys.frame.iloc[[group]].to_dict("records")
            on_grid = pd.DataFrame({**key, column: grid})
        if self.is_system and equation.own_columns == (column,):
            unused = [name for name in self.columns if name not in on_grid]
            return on_grid.assign(**{name: self.fitted_range(group, name)[0] for name in unused})
        if fit.spec.curve.pointwise or self._table is None or not self.readings_of(group):
            return None if self.is_system else on_grid
        rows = self._model.select_inputs(self._table)
        rows = rows[(fit.groups_of(rows) == group) & rows[column].notna().to_numpy()]
        if not self.is_system:
            params, batch = fit.fits.params[[group]], Batch.at(numbers(rows[column])[None])
            return on_grid if fit.spec.curve.acts_pointwise(params, batch) else rows
        return self._with_rows_between(rows, on_grid, column) if equation.rates else rows

    def _with_rows_between(
        self, rows: pd.DataFrame, on_grid: pd.DataFrame, column: str
    ) -> pd.DataFrame:
        """Return the rows of rate equations, with a grid over them and a point before each dose.

        A column that the response reads, such as a body weight, is interpolated linearly.
        """
        spec, rows = self._fit.spec, rows.iloc[numbers(rows[column]).argsort(kind="stable")]
        columns = {name: numbers(rows[name]) for name in self.columns}
        time, dependence = columns[column], dependence_of(spec)
        times = [on_grid[column], np.linspace(time.min(), time.max(), len(on_grid))]
        doses = dependence.doses if dependence else ()
        if dependence and doses:
            before = time[dependence.gives_dose(columns)] - _INSTANT * np.ptp(time)
            times.append(before[before > time.min()])
        grid = np.unique(np.concatenate(times))
        between = on_grid.iloc[np.zeros(len(grid), int)].assign(**{column: grid})
        both = pd.concat([rows.assign(**columns), between], ignore_index=True)
        read = columns_in(*filter(None, [spec.equation.left, spec.equation.right]))
        inputs = spec.equation.rates.inputs if spec.equation.rates else ()
        for name in (columns.keys() & read).difference(inputs):  # The curve fills those itself.
            known = ~np.isnan(values := columns[name])
            # A value in a column that gives doses by itself would be one more dose.
            if known.any() and (name,) not in doses:
                filled = np.interp(both[column], time[known], values[known])
                both[name] = both[name].fillna(pd.Series(filled))
        return both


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
        fit = model.fitted
        responses = [Response.of(model, one, table, y) for one in fit.each]
        return cls(responses, len(fit.fits), isinstance(fit, GroupedFit), fit.history, fit)

    @property
    def fixed(self) -> Collection[str]:
        """Return the names of the parameters that were not fitted."""
        return self._fit.spec.fixed

    def first_groups(self, most: int) -> list[Group]:
        return self._groups(range(min(most, self.n_groups)))

    def worst_groups(self, most: int) -> list[Group]:
        """Return up to `most` groups: first those with a warning, and then the worst fits."""
        order = self._fit.worst_first if isinstance(self._fit, GroupedFit) else [0]
        return self._groups(order[:most])

    def estimates(self) -> dict[str, Array]:
        """Return each free parameter's value or, by group, each quantity that differs by group."""
        fit = self._fit
        free = [name for name in fit.spec.equation.parameters if name not in self.fixed]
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
