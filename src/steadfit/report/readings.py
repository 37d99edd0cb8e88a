"""The rows that a formula was fitted to, beside its curve."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.censoring import censored_numbers
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import evaluate
from steadfit.formula.language.statements import statement_texts
from steadfit.formula.noise.losses import Loss
from steadfit.formula.specification import Specification
from steadfit.report.drawing import shown_rows
from steadfit.report.style import label


@dataclass(frozen=True)
class Readings:
    """One row a reading, with no empty cell. `frame` has the columns that the model needs."""

    frame: pd.DataFrame
    y: np.ndarray
    predicted: np.ndarray
    residuals: np.ndarray
    #: Each reading's own standard deviation, or NaN.
    sigma: np.ndarray
    outlying: np.ndarray
    #: −1 or 1 for a reading that is only known to lie below or above `y`, and else 0.
    sides: np.ndarray
    #: Each reading's standard deviation along each column that has one.
    x_sigma: pd.DataFrame
    residual_label: str
    #: Those columns for every row of the table, fitted or not.
    whole: pd.DataFrame

    @classmethod
    def of(cls, model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Self | None:
        """None without a table, or without the readings themselves."""
        spec = model.fitted.spec
        if table is None or (y is None and spec.observed not in table.columns):
            return None
        column = table[spec.observed] if y is None else pd.Series(y)
        y, sides = censored_numbers(column, spec.noise.kind.censored or {})
        frame = model.select_inputs(table)
        predicted = np.asarray(model.predict(table), float)
        sigma = np.full(len(y), spec.noise.of_new_rows(frame))
        with np.errstate(all="ignore"):
            residuals, text = _residuals(
                spec, _loss_by_row(model, frame), frame, y, predicted, sigma
            )
            if spec.noise.weight in table.columns:
                residuals = residuals * np.sqrt(numbers(table[spec.noise.weight]))
                text = f"weighted {text}"
        known_sigma = sigma if spec.noise.absolute else np.full(len(y), np.nan)
        outlying = table.index.isin(model.outliers_)
        given = spec.noise.kind.x_sigma.items()
        x_sigma = {
            name: table.get(one, np.nan) if isinstance(one, str) else one for name, one in given
        }
        along = pd.DataFrame(x_sigma, index=table.index, dtype=float)
        whole = cls(
            frame, y, predicted, residuals, known_sigma, outlying, sides, along, text, frame
        )
        complete = ~np.isnan(model.fitted.forecast(frame).x).any(axis=0) & spec.in_range(frame)
        return whole.take(np.flatnonzero(np.isfinite(y) & complete))

    def __len__(self) -> int:
        return len(self.y)

    def x(self, column: str) -> np.ndarray:
        return numbers(self.frame[column])

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            frame=self.frame.take(rows),
            y=self.y[rows],
            predicted=self.predicted[rows],
            residuals=self.residuals[rows],
            sigma=self.sigma[rows],
            outlying=self.outlying[rows],
            sides=self.sides[rows],
            x_sigma=self.x_sigma.take(rows),
        )

    def shown(self) -> Self:
        return self.take(shown_rows(self.y, self.residuals))


def _left_side(equation: Equation) -> str:
    lefts = [re.split("[=~]", text)[0].strip() for text in statement_texts(equation.text)]
    return next((left for left in lefts if equation.target in left), lefts[-1])


def _loss_by_row(model: Any, frame: pd.DataFrame) -> Loss:
    fit = model.fitted
    return fit.spec.loss.having(fit.curves.quality.of_noise[fit.groups_of(frame)])


def _residuals(
    spec: Specification,
    loss: Loss,
    frame: pd.DataFrame,
    y: np.ndarray,
    predicted: np.ndarray,
    sigma: np.ndarray,
) -> tuple[np.ndarray, str]:
    """The residuals on the scale on which the fit takes them to be alike, and its name."""
    equation = spec.equation
    if np.isfinite(sigma).any():
        return (y - predicted) / sigma, "residual / σ"
    if equation.transformed:
        columns = {name: numbers(frame[name]) for name in spec.curve.columns}
        seen, fitted = (
            evaluate(equation.left, {}, columns | {equation.target: side})
            for side in (y, predicted)
        )
        return seen - fitted, f"residual of {label(_left_side(equation))}"
    return loss.drawn(y - predicted, predicted)
