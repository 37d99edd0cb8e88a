"""A table's rows as a plot shows them: the readings, with their fitted values and residuals."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.censoring import censored_numbers
from steadfit.core.types import Array
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.language.expression import evaluate
from steadfit.formula.language.statements import statement_texts
from steadfit.formula.model import FormulaModel
from steadfit.formula.noise.life import unit_counts
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.result import FormulaFit

_ROUNDING = 1e-12  # A residual below this share of its reading is drawn as zero.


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
    groups: Array
    #: What the residuals are called where an axis has little room.
    short_residual_name: str = ""

    @classmethod
    def unfitted(cls, inputs: pd.DataFrame, y: pd.Series, censored: Mapping[str, str]) -> Self:
        """Return readings that have no fit. `censored` gives the words that stand for limits."""
        values, sides = censored_numbers(y, censored)
        unknown, outlying = np.full(len(y), np.nan), np.zeros(len(y), bool)
        groups = np.zeros(len(y), int)
        return cls(inputs, values, sides, unknown, unknown, unknown, unknown, outlying, groups)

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


def fitted_readings(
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
    inputs, observed = inputs_with_levels(model, table), table[spec.observed] if y is None else y
    curve = fit.forecast(inputs)
    x_sigma: Any = spec.settings.x_sigma.get(column or "", np.nan)
    if isinstance(x_sigma, str):
        x_sigma = table.get(x_sigma, np.nan)
    readings = Readings.unfitted(inputs, pd.Series(observed), spec.settings.censored or {})
    if spec.loss.censoring:  # A column of events may say which readings are limits.
        whole = table if y is None else table.assign(**{spec.observed: y})
        readings = replace(readings, sides=spec.loss.censoring.read(whole, spec.observed)[1])
    readings = replace(
        readings,
        y=spec.noise.proportions(table, readings.y),
        fitted=curve.values(),
        sigma=np.full(len(table), spec.noise.of_new_rows(table)),
        x_sigma=np.full(len(table), x_sigma, float),
        outlying=table.index.isin(fit.outliers),
        groups=own_groups(fit, inputs),
    )
    with np.errstate(all="ignore"):
        if counts := spec.loss.counts:
            noise = counts.relative_sd(readings.fitted, _noise_values(fit, readings))
            readings = replace(readings, sigma=readings.sigma * noise)
        residuals, name, detail = _scaled_residuals(fit, readings)
        if spec.loss.is_chosen and model.fitted.spec.has_own_levels:
            residuals = residuals * fit.curves.quality.usual_weight[fit.groups_of(inputs)]
        is_weighted = spec.noise.weight in table.columns
        if is_weighted and not spec.loss.is_life:
            residuals = residuals * np.sqrt(numbers(table[spec.noise.weight]))
            name = f"weighted {name}"
    # A sigma known only up to a factor scales the residuals, but is not drawn as an error bar.
    sigma = np.where(spec.noise.absolute, readings.sigma, np.nan)
    complete = ~np.isnan(curve.x).any(axis=0) & spec.in_range(inputs)
    readings = replace(readings, residuals=residuals, sigma=sigma, short_residual_name=name)
    shown = complete & np.isfinite(readings.y + readings.sides)
    if is_weighted and spec.loss.is_life:  # Each unit is a reading, as it is in the fit.
        shown = np.arange(len(table)).repeat(unit_counts(table[spec.noise.weight]) * shown)
    return readings.take(shown), name + detail


def _scaled_residuals(fit: FormulaFit, readings: Readings) -> tuple[Array, str, str]:
    """Return residuals scaled to equal variance, their axis label, and a suffix for long labels."""
    equation, residuals = fit.spec.equation, readings.y - readings.fitted
    residuals[np.abs(residuals) < _ROUNDING * np.abs(readings.y)] = 0
    if np.isfinite(readings.sigma).any():
        return residuals / readings.sigma, "residual / σ", ""
    if fit.spec.loss.is_life:
        return np.log(readings.y / readings.fitted), f"residual of log({equation.target})", ""
    if equation.transformed:
        columns = as_numbers(fit, readings.inputs)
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


def as_numbers(fit: FormulaFit, inputs: pd.DataFrame) -> dict[str, Array]:
    names = fit.spec.curve.columns
    return dict(zip(names, fit.spec.matrix(inputs, names).T, strict=True))


def own_groups(fit: FormulaFit, inputs: pd.DataFrame) -> Array:
    return fit.keys.find(inputs) if isinstance(fit, GroupedFit) else np.zeros(len(inputs), int)


def inputs_with_levels(model: FormulaModel, table: pd.DataFrame) -> pd.DataFrame:
    """Return the model's columns, with each treatment's levels as the fit has them."""
    inputs = model.select_inputs(table)
    levels = {
        one.column: pd.Categorical.from_codes(one.positions(inputs[one.column]), one.levels)
        for one in model.fitted.spec.equation.treatments
    }
    return inputs.assign(**levels) if levels else inputs
