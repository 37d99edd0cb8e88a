"""The rows that a formula was fitted to, beside its curve."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.formula.language.expression import evaluate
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
    residual_label: str
    #: Those columns for every row of the table, fitted or not.
    whole: pd.DataFrame

    @classmethod
    def of(cls, model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Self | None:
        """None without a table, or without the readings themselves."""
        spec = model.fitted.spec
        if table is None or (y is None and spec.observed not in table.columns):
            return None
        y = numbers(table[spec.observed]) if y is None else y
        frame = model.select_inputs(table)
        predicted = np.asarray(model.predict(table), float)
        sigma = np.full(len(y), spec.noise.of_new_rows(frame))
        with np.errstate(all="ignore"):
            residuals, text = _residuals(spec, frame, y, predicted, sigma)
            if spec.noise.weight in table.columns:
                residuals = residuals * np.sqrt(numbers(table[spec.noise.weight]))
                text = f"weighted {text}"
        known_sigma = sigma if spec.noise.absolute else np.full(len(y), np.nan)
        outlying = table.index.isin(model.outliers_)
        whole = cls(frame, y, predicted, residuals, known_sigma, outlying, text, frame)
        complete = frame[list(spec.curve.columns)].notna().all(axis=1).to_numpy()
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
        )

    def shown(self) -> Self:
        return self.take(shown_rows(self.y, self.residuals))


def _residuals(
    spec: Specification,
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
        return seen - fitted, f"residual of {label(re.split('[=~]', equation.text)[0].strip())}"
    return spec.loss.drawn(y - predicted, predicted)
