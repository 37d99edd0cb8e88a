"""One response of a fitted formula: its readings, and its curve and bands along a column."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import numbers
from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.inference.shape_measures import peaks_of
from steadfit.formula.language.expression import evaluate
from steadfit.formula.language.processes import ImplicitRoot, columns_in
from steadfit.formula.model import FormulaModel
from steadfit.formula.plotting.readings import NO_READINGS, Readings, fitted_readings
from steadfit.formula.result import USUAL_LEVEL, GroupedFit


class Trace(NamedTuple):
    """A curve at n increasing values of one column, with its 95% bands of shape (n, 2)."""

    x: Array
    y: Array
    confidence: Array
    prediction: Array


@dataclass(frozen=True)
class Response:
    """One response of a fit. Its methods take a group's number, which is 0 for a single fit."""

    name: str
    columns: tuple[str, ...]
    #: The column that the curve runs along, or None if there are several and so no one curve.
    column: str | None
    #: Whether it is one of several responses, or follows a rate equation or a convolution.
    is_system: bool
    has_peaks: bool
    readings: Readings
    residual_name: str
    _model: FormulaModel
    _table: pd.DataFrame | None
    #: The values at which a partial effect holds the other columns.
    _held: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: FormulaModel, table: pd.DataFrame | None, y: Array | None, has_others: bool
    ) -> Self:
        """Return the response of one of the models in `by_response`, which may have others."""
        spec, equation = model.fitted.spec, model.fitted.spec.equation
        times = {one.along for one in equation.processes if not isinstance(one, ImplicitRoot)}
        axes = times or set(equation.own_columns)
        column = next(iter(axes)) if len(axes) == 1 else None
        is_system, has_peaks = has_others or bool(times), bool(peaks_of(spec))
        readings, residual_name = fitted_readings(model, table, y, column)
        facts = equation.target, spec.curve.columns, column, is_system, has_peaks
        return cls(*facts, readings, residual_name, model, table)

    def left_out_readings(self, rows: pd.DataFrame | None) -> Readings:
        """Return the readings in rows that were not fitted."""
        # A row may have been left out for the very reason that it holds no number to draw.
        with suppress(SteadfitError):
            return fitted_readings(self._model, rows, None, self.column)[0]
        return NO_READINGS

    def readings_of(self, group: int) -> Readings:
        return self.readings.take(self._groups == group) if self.readings else self.readings

    def fitted_range(self, group: int, column: str) -> Array:
        """Return the least and the greatest value of a column that a group was fitted to."""
        return np.asarray(self._model.fitted.fits.ranges[group, self.columns.index(column)])

    def partial_effect(self, column: str) -> Self:
        """Return a single fit along one column, with the partial residuals as its readings.

        The other columns are held at their medians or, without a table, at mid-range.
        """
        readings = self.readings
        held = {
            name: np.median(readings.x(name) if readings else self.fitted_range(0, name))
            for name in self.columns
            if name != column
        }
        if readings:
            curve = self._model.fitted.forecast(readings.inputs.assign(**held)).values()
            readings = replace(readings, y=curve + readings.y - readings.fitted)
        return replace(self, column=column, readings=readings, _table=None, _held=held)

    def trace(self, group: int, grid: Array) -> Trace | None:
        """Return a group's curve along `column`, on the grid where it can be evaluated there."""
        fit, column = self._model.fitted, self.column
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
        spec, params = self._model.fitted.spec, self._model.fitted.fits.params
        named = spec.curve.by_name(params)
        peaks = [evaluate(peak.curve, named, {self.columns[0]: x}) for peak in peaks_of(spec)]
        baseline = spec.curve.values(params, Batch.at(x[None])) - np.sum(peaks, axis=0)
        tops = [spec.in_target_units(baseline + peak, x[None]) for peak in peaks]
        return spec.in_target_units(baseline, x[None]), tops

    @cached_property
    def _groups(self) -> Array:
        fit, inputs = self._model.fitted, self.readings.inputs
        return fit.keys.find(inputs) if isinstance(fit, GroupedFit) else np.zeros(len(inputs))

    def _trace_rows(self, group: int, column: str, grid: Array) -> pd.DataFrame | None:
        """Return the rows at which to evaluate a curve, or None if it needs a table and has none.

        The grid serves, unless the curve reads inputs or doses, or looks at neighbouring rows.
        """
        fit, equation = self._model.fitted, self._model.fitted.spec.equation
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
        # The inputs of rate equations carry on between rows, so the grid can be added to those.
        sides = filter(None, [equation.left, equation.right])
        if equation.rates and set(columns_in(*sides)) <= {column}:
            rows = rows.assign(**{name: numbers(rows[name]) for name in self.columns})
            return pd.concat([rows, on_grid], ignore_index=True)
        return rows
