"""The rows of a table as a plot shows them: each reading, its fitted value and its residual."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.censoring import censored_numbers
from steadfit.core.types import Array
from steadfit.formula.language.expression import evaluate
from steadfit.formula.language.statements import statement_texts
from steadfit.formula.model import FormulaModel
from steadfit.formula.result import FormulaFit


@dataclass(frozen=True)
class Readings:
    """The readings of one response. Each field has a row for each, with NaN where it is unknown."""

    #: The columns that the model reads, under the table's index.
    inputs: pd.DataFrame
    y: Array
    #: −1 or 1 for a censored reading, which lies below or above `y`, and 0 for an exact one.
    sides: Array
    fitted: Array
    residuals: Array
    #: The known standard deviations of each reading, and of its place along the horizontal axis.
    sigma: Array
    x_sigma: Array
    outlying: Array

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
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(self, **{name: values.take(rows) for name, values in vars(self).items()})


#: What a model has to show when it comes without its table.
NO_READINGS = Readings.unfitted(pd.DataFrame(), pd.Series(dtype=float), {})


def fitted_readings(
    model: FormulaModel, table: pd.DataFrame | None, y: Array | None, column: str | None
) -> tuple[Readings, str]:
    """Return a model's readings in the complete rows of a table, and what to call the residuals.

    The model has one response, whose values are `y` or are in the table. `column` lies along the
    horizontal axis.
    """
    fit, spec = model.fitted, model.fitted.spec
    if table is None or not len(table) or (y is None and spec.observed not in table.columns):
        return NO_READINGS, ""
    inputs, observed = model.select_inputs(table), table[spec.observed] if y is None else y
    curve = fit.forecast(inputs)
    x_sigma: Any = spec.settings.x_sigma.get(column or "", np.nan)
    if isinstance(x_sigma, str):
        x_sigma = table.get(x_sigma, np.nan)
    readings = replace(
        Readings.unfitted(inputs, pd.Series(observed), spec.settings.censored or {}),
        fitted=curve.values(),
        sigma=np.full(len(table), spec.noise.of_new_rows(inputs)),
        x_sigma=np.full(len(table), x_sigma, float),
        outlying=table.index.isin(fit.outliers),
    )
    with np.errstate(all="ignore"):
        residuals, name = _scaled_residuals(fit, readings)
        if spec.noise.weight in table.columns:
            residuals = residuals * np.sqrt(numbers(table[spec.noise.weight]))
            name = f"weighted {name}"
    # A relative sigma weighs the residuals, but is no error bar.
    sigma = np.where(spec.noise.absolute, readings.sigma, np.nan)
    complete = ~np.isnan(curve.x).any(axis=0) & spec.in_range(inputs)
    readings = replace(readings, residuals=residuals, sigma=sigma)
    return readings.take(complete & np.isfinite(readings.y)), name


def _scaled_residuals(fit: FormulaFit, readings: Readings) -> tuple[Array, str]:
    """Return the residuals on the scale on which the fit gives them one variance, and its name."""
    equation, residuals = fit.spec.equation, readings.y - readings.fitted
    if np.isfinite(readings.sigma).any():
        return residuals / readings.sigma, "residual / σ"
    if equation.transformed:
        columns = {name: readings.x(name) for name in fit.spec.curve.columns}
        observed, fitted = (
            evaluate(equation.left, {}, columns | {equation.target: values})
            for values in (readings.y, readings.fitted)
        )
        lefts = [re.split("[=~]", text)[0].strip() for text in statement_texts(equation.text)]
        left = next((left for left in lefts if equation.target in left), lefts[-1])
        return observed - fitted, f"residual of {left}"
    loss = fit.spec.loss.with_estimates(fit.curves.quality.nuisance[fit.groups_of(readings.inputs)])
    return loss.scale_residuals(residuals, readings.fitted)
