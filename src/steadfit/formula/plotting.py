"""The numbers that a formula's plots need: readings, curves, bands and groups. Nothing draws."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress, product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import numbers
from steadfit.core.data.chunks import sample_indices
from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.history import dependence_of
from steadfit.formula.inference.shape_measures import peaks_of
from steadfit.formula.language.expression import evaluate
from steadfit.formula.language.processes import ImplicitRoot, columns_in
from steadfit.formula.model import FormulaModel
from steadfit.formula.problem.rows import Keys
from steadfit.formula.readings import (
    NO_READINGS,
    Readings,
    as_numbers,
    fitted_readings,
    inputs_with_levels,
    own_groups,
)
from steadfit.formula.result import USUAL_LEVEL, FormulaFit

_INSTANT = 1e-6  # Within this share of the time axis, a jump is drawn as upright.
# Columns beside x split the rows into curves if they make so few, with so many points on each.
_MAX_CONDITIONS, _MIN_POINTS = 8, 3
_ROWS_FOR_LAYOUT = 5000  # These many rows show the design of a table.


def _treatments(fit: FormulaFit) -> list[str]:
    return [one.column for one in fit.spec.equation.treatments]


def _parallel_treatments(fit: FormulaFit) -> list[str]:
    """Return the treatments whose levels have a curve each, and are not the groups themselves.

    Levels that follow each other within one run of rate equations make a single curve.
    """
    rates = fit.spec.equation.rates
    return [
        one.column
        for one in fit.spec.equation.treatments
        if one.column not in fit.by
        if one.between_groups or one.has_own_runs or not (rates and one.column in rates.inputs)
    ]


def _axis_choices(fit: FormulaFit) -> list[str]:
    """Return the columns that a response can be drawn against: its time, or any of numbers."""
    equation = fit.spec.equation
    times = [one.along for one in equation.processes if not isinstance(one, ImplicitRoot)]
    return [n for n in dict.fromkeys(times or equation.own_columns) if n not in _treatments(fit)]


def x_choices(model: FormulaModel) -> list[str]:
    """Return the columns that any of a model's responses can be drawn against."""
    return list(dict.fromkeys(name for one in model.fitted.each for name in _axis_choices(one)))


def _layout(
    fit: FormulaFit, inputs: pd.DataFrame | None, x: str | None
) -> tuple[str | None, list[str] | None]:
    """Return the column along the axis, and the other numbers that split a group into curves.

    If they vary too freely for that, the second is None and the first is `x`.
    """
    names = _axis_choices(fit)
    if len(names) < 2:
        return next(iter(names), None), []
    if inputs is None or inputs.empty:
        spans = dict(zip(fit.spec.curve.columns, np.ptp(fit.fits.ranges, axis=2).T, strict=True))
        varying = [name for name in names if (spans[name] > 0).any()]
        return (varying[0], []) if len(varying) == 1 else (x, None)
    inputs = inputs.take(sample_indices(len(inputs), _ROWS_FOR_LAYOUT, 0))
    cells = [own_groups(fit, inputs), *(inputs[name] for name in _treatments(fit))]
    counts = inputs.groupby(cells)[names].nunique()
    column = x or str(counts.max().idxmax())
    others = [name for name in names if name != column and counts[name].max() > 1]
    points = inputs.groupby([*cells, *(inputs[name] for name in others)])[column].nunique()
    is_design = len(points) <= _MAX_CONDITIONS * len(counts) and points.mean() >= _MIN_POINTS
    return (column, others) if is_design or (not others and points.max() > 1) else (x, None)


class Trace(NamedTuple):
    """A curve at n increasing values of one column, with its 95% bands of shape (n, 2)."""

    x: Array
    y: Array
    confidence: Array
    prediction: Array

    @classmethod
    def plain(cls, x: Array, y: Array) -> Self:
        """Return a curve that has no bands."""
        return cls(x, y, *np.full((2, len(x), 2), np.nan))


class Group(NamedTuple):
    """One group of a fit. A single fit is one group that has no name."""

    number: int = 0
    name: str = ""
    #: The codes of its warnings, as one text.
    warnings: str = ""
    r2: float = np.nan


class Stratum(NamedTuple):
    """The readings that share one curve: those of a group under one condition."""

    group: Group
    readings: Readings
    #: The condition, as its value in each of the response's `conditions` and as one text.
    values: Mapping[str, Any] = {}
    name: str = ""


@dataclass(frozen=True)
class Response:
    """One response of a fit, ready to plot."""

    name: str
    #: The columns that it can be drawn against.
    columns: list[str]
    #: The column on the horizontal axis, or None if several vary freely.
    column: str | None
    #: The columns that tell a group's curves apart, such as a treatment.
    conditions: list[str]
    readings: Readings
    residual_name: str
    _model: FormulaModel
    fit: FormulaFit
    _table: pd.DataFrame | None
    #: The values at which a partial effect holds the other columns.
    _held: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: FormulaModel,
        fit: FormulaFit,
        table: pd.DataFrame | None,
        y: Array | None,
        x: str | None = None,
    ) -> Self:
        """Return the plot data of one response. `fit` is that response's entry in `fitted.each`."""
        equation, columns = fit.spec.equation, _axis_choices(fit)
        inputs = None if table is None else inputs_with_levels(model, table)
        column, others = _layout(fit, inputs, x if x in columns else None)
        readings, residual_name = fitted_readings(model, fit, table, y, column)
        name = f"proportion {equation.target}" if equation.trials else equation.target
        layout = columns, column, [*_parallel_treatments(fit), *(others or ())]
        response = cls(name, *layout, readings, residual_name, model, fit, table)
        return response.partial_effect(column) if column and others is None else response

    @property
    def is_course(self) -> bool:
        """Return whether it follows a rate equation or a convolution."""
        return any(not isinstance(one, ImplicitRoot) for one in self.fit.spec.equation.processes)

    @property
    def is_system(self) -> bool:
        return self.is_course or bool(self._model.fitted.spec.responses)

    @property
    def has_peaks(self) -> bool:
        """Return whether it is one curve of one column, with peaks that can be drawn alone."""
        return bool(peaks_of(self.fit.spec)) and len(self.fit.spec.curve.columns) == 1

    @property
    def is_life(self) -> bool:
        return self.fit.spec.loss.is_life

    @property
    def complex_parts(self) -> Collection[str]:
        return self.fit.spec.equation.complex_parts

    @property
    def by(self) -> list[str]:
        return self.fit.by

    @property
    def axis_name(self) -> str:
        """Return its name and, for a partial effect, where the other columns are held."""
        held = [f"{name} = {number(value, 3)}" for name, value in self._held.items()]
        return f"{self.name}, adjusted to {listed(held, 2, quote=False)}" if held else self.name

    def left_out_readings(self, rows: pd.DataFrame | None) -> Readings:
        """Return the readings in rows that were not fitted."""
        # A row may have been left out for the very reason that it holds no number to draw.
        with suppress(SteadfitError):
            readings = fitted_readings(self._model, self.fit, rows, None, self.column)[0]
            return self._adjusted(readings, self._held)
        return NO_READINGS

    def strata(self, group: Group) -> Iterator[Stratum]:
        """Yield the readings of each of a group's curves."""
        own = self.readings.groups == group.number
        if not own.any():
            yield from self._strata_of_levels(group)
            return
        if not self.conditions:
            yield Stratum(group, self.readings.take(own))
            return
        keys, codes = self._condition_keys
        for code in np.unique(codes[own & (codes >= 0)]):
            (values,), (name,) = keys.frame.iloc[[code]].to_dict("records"), keys.names([code])
            yield Stratum(group, self.readings.take(own & (codes == code)), values, name)

    def fitted_range(self, group: int, column: str) -> Array:
        """Return the least and the greatest value of a column that a group was fitted to."""
        return np.asarray(self.fit.fits.ranges[group, self.fit.spec.curve.columns.index(column)])

    def partial_effect(self, column: str) -> Self:
        """Return the partial effect of one column, with partial residuals.

        The other columns are held at their medians or, without a table, at mid-range. Each reading
        becomes that curve's value plus the reading's residual.
        """
        readings = self.readings
        held = {
            name: np.median(readings.x(name) if readings else self.fitted_range(0, name))
            for name in self.columns
            if name != column
        }
        readings = self._adjusted(readings, held)
        return replace(self, column=column, readings=readings, _table=None, _held=held)

    def traces(self, stratum: Stratum, grid: Array) -> tuple[Trace | None, Trace | None]:
        """Return a curve with its bands and, in a mixed model, the population's for the same rows.

        They lie on the grid, or on the table's rows if they need those.
        """
        fit, column = self.fit, self.column
        if column is None or not fit.fits.fitted[stratum.group.number]:
            return None, None
        if (rows := self._trace_rows(stratum, column, grid)) is None:
            return None, None
        x, curve = numbers(rows[column]), fit.forecast(rows)
        confidence = curve.confidence_band(USUAL_LEVEL)
        prediction = curve.prediction_band(USUAL_LEVEL, fit.spec.noise.of_new_rows(rows))
        order = x.argsort()
        for name, value in stratum.values.items():  # Another level's rows only give their doses.
            order = order[rows[name].isin([value]).to_numpy()[order]]
        own = Trace(*(one[order] for one in (x, curve.values(), confidence, prediction)))
        if not (isinstance(fit, GroupedFit) and fit.population):
            return own, None
        typical = replace(curve, groups=np.full(len(x), len(fit.keys))).values()
        return own, Trace.plain(own.x, typical[order])

    def peaks(self, x: Array) -> tuple[Array, list[Array]]:
        """Return a single fit's baseline at `x`, and each peak alone on top of that baseline."""
        spec, params = self.fit.spec, self.fit.fits.params
        named = spec.curve.by_name(params)
        peaks = [evaluate(peak.curve, named, {self.columns[0]: x}) for peak in peaks_of(spec)]
        baseline = spec.curve.values(params, Batch.at(x[None])) - np.sum(peaks, axis=0)
        tops = [spec.in_target_units(baseline + peak, x[None]) for peak in peaks]
        return spec.in_target_units(baseline, x[None]), tops

    @cached_property
    def _condition_keys(self) -> tuple[Keys, Array]:
        return Keys.of(self.readings.inputs, self.conditions)

    def _strata_of_levels(self, group: Group) -> Iterator[Stratum]:
        """Yield a stratum with no readings for each level of the treatments that a group had."""
        levels = {}
        for one in self.fit.spec.equation.treatments:
            if one.column in self.conditions:
                low, high = self.fitted_range(group.number, one.column)
                levels[one.column] = compress(one.levels, ~((one.codes < low) | (one.codes > high)))
        for own in product(*levels.values()):
            values = dict(zip(levels, own, strict=True))
            yield Stratum(group, NO_READINGS, values, "/".join(own))

    def _adjusted(self, readings: Readings, held: Mapping[str, Any]) -> Readings:
        if not (readings and held):
            return readings
        inputs = readings.inputs.assign(**held)
        curve = self.fit.forecast(inputs).values()
        if self.is_life:  # The noise of a life is a factor.
            y = curve * readings.y / readings.fitted
        else:
            y = curve + readings.y - readings.fitted
        return replace(readings, inputs=inputs, y=y, fitted=curve)

    def _trace_rows(self, stratum: Stratum, column: str, grid: Array) -> pd.DataFrame | None:
        """Return the rows at which to draw a curve, or None if that needs a table and none is here.

        They are the points of `grid`. A curve with doses or input columns needs the table's own
        rows too, and a convolution has only those.
        """
        fit, equation, group = self.fit, self.fit.spec.equation, stratum.group.number
        keys = (
            fit.keys.frame.iloc[[group]].to_dict("records") if isinstance(fit, GroupedFit) else [{}]
        )
        on_grid = pd.DataFrame({**keys[0], **stratum.values, **self._held, column: grid})
        first = as_numbers(fit, stratum.readings.inputs[:1]) if stratum.readings else {}
        constants = {
            name: first.get(name, self.fitted_range(group, name))[0]
            for name in fit.spec.curve.columns
            if name not in on_grid
        }
        reads_no_more = self.is_system and constants.keys().isdisjoint(equation.own_columns)
        if fit.spec.curve.pointwise or reads_no_more:
            return on_grid.assign(**constants)
        if self._table is None or not stratum.readings:
            return None if self.is_course else on_grid.assign(**constants)
        rows = inputs_with_levels(self._model, self._table)
        rows = rows[(own_groups(fit, rows) == group) & rows[column].notna().to_numpy()]
        for name in (one.column for one in equation.treatments if one.has_own_runs):
            rows = rows[rows[name] == on_grid[name][0]]
        if not self.is_course:
            params, batch = fit.fits.params[[group]], Batch.at(fit.spec.inputs(rows).T)
            is_pointwise = fit.spec.curve.acts_pointwise(params, batch)
            return on_grid.assign(**constants) if is_pointwise else rows
        return self._with_rows_between(rows, on_grid, column) if equation.rates else rows

    def _with_rows_between(
        self, rows: pd.DataFrame, on_grid: pd.DataFrame, column: str
    ) -> pd.DataFrame:
        """Return the rows of rate equations, with a grid over them and points around each dose.

        A column that the response reads, such as a body weight, is interpolated linearly.
        """
        spec, rows = self.fit.spec, rows.iloc[numbers(rows[column]).argsort(kind="stable")]
        columns = as_numbers(self.fit, rows)
        time, dependence = columns[column], dependence_of(spec)
        times = [on_grid[column], np.linspace(time.min(), time.max(), len(on_grid))]
        doses = dependence.doses if dependence else ()
        if dependence and doses:
            dosed = time[dependence.gives_dose(columns)]
            before = dosed - _INSTANT * np.ptp(time)
            times += [before[before > time.min()], dosed]
        grid = np.unique(np.concatenate(times))
        between = on_grid.iloc[np.zeros(len(grid), int)].assign(**{column: grid})
        variables = {name: columns[name] for name in spec.equation.variables}
        both = pd.concat([rows.assign(**variables), between], ignore_index=True)
        read = columns_in(*filter(None, [spec.equation.left, spec.equation.right]))
        inputs = spec.equation.rates.inputs if spec.equation.rates else ()
        for name in (variables.keys() & read).difference(inputs):  # The curve fills those itself.
            known = ~np.isnan(values := columns[name])
            # A value in a column that gives doses by itself would be one more dose.
            if known.any() and (name,) not in doses:
                filled = np.interp(both[column], time[known], values[known])
                both[name] = both[name].fillna(pd.Series(filled))
        return both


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
    def of(
        cls, model: FormulaModel, table: pd.DataFrame | None, y: Array | None, x: str | None = None
    ) -> Self:
        """Return the view of a fitted model. `x` chooses the column on the horizontal axis."""
        fit = model.fitted
        if x is not None:
            choices = x_choices(model)
            if (x := find_column(x, choices if table is None else table, "along x")) not in choices:
                message = f"The curve has no axis {quoted(x)}. Its axes, for " + setting("x")
                raise SteadfitError(message + f", are {listed(choices) or 'none'}.", columns=[x])
        responses = [Response.of(model, one, table, y, x) for one in fit.each]
        return cls(responses, len(fit.fits), isinstance(fit, GroupedFit), fit.history, fit)

    def first_groups(self, most: int) -> list[Group]:
        return self._groups(range(min(most, self.n_groups)))

    def worst_groups(self, most: int) -> list[Group]:
        """Return up to `most` groups: first those with a warning, and then the worst fits."""
        order = self._fit.worst_first if isinstance(self._fit, GroupedFit) else [0]
        return self._groups(order[:most])

    def typical_groups(self, most: int) -> list[Group]:
        """Return up to `most` groups, evenly spaced from the worst fit to the best."""
        order = self._fit.worst_first if isinstance(self._fit, GroupedFit) else np.zeros(1, int)
        return self._groups(order[np.linspace(0, len(order) - 1, min(most, len(order)), dtype=int)])

    def estimates(self) -> dict[str, Array]:
        """Return each free parameter's value or, by group, each quantity that differs by group."""
        fit = self._fit
        free = [name for name in fit.spec.equation.parameters if name not in fit.spec.fixed]
        names = fit.own if isinstance(fit, GroupedFit) else free
        return {name: fit.estimates[name].value for name in names}

    def intervals(self, name: str) -> Array:
        """Return each group's 95% interval for one of the `estimates`, shape (groups, 2)."""
        return self._fit.intervals(name, USUAL_LEVEL)

    def _groups(self, numbers: Iterable[int]) -> list[Group]:
        if not isinstance(fit := self._fit, GroupedFit):
            return [Group()]
        rows, r2 = list(numbers), fit.fits.quality.r2
        return list(map(Group, rows, fit.keys.names(rows), fit.codes[rows], r2[rows]))
