"""What one fit of a formula and the fits of many groups do alike."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from steadfit.core.archive import State
from steadfit.core.data.censoring import censored_numbers, checked_words
from steadfit.core.data.columns import as_frame, find_column, has_names
from steadfit.core.data.inputs import by_parts
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.familiar import reason_counts
from steadfit.core.findings import emit
from steadfit.core.model import Regressor
from steadfit.core.settings import check_choice, check_level
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.arguments import specify
from steadfit.formula.inference.bands import Forecast
from steadfit.formula.inference.inversion import as_bounds, inversion_findings, invert, rises
from steadfit.formula.inputs import FitInputs, read_inputs, with_noise
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, table_of
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.specification import Specification
from steadfit.formula.state import fit_state, rows_state


class FormulaModel(Regressor):
    """A subclass's constructor stores these settings, which `FormulaRegressor` describes."""

    archive_version = 2
    default_level = USUAL_LEVEL

    formula: str | Callable[..., Any] | None
    start: Mapping[str, float] | None
    bounds: Mapping[str, tuple[float | None, float | None]] | None
    fixed: Mapping[str, float] | None
    loss: str
    sigma: Any
    absolute_sigma: bool
    x_sigma: Any
    correlation: str | None
    censored: Mapping[str, str] | None
    derived: Mapping[str, str] | None
    intercept: bool

    _fit: FormulaFit

    @property
    def fitted(self) -> FormulaFit:
        """All that the fit learned. For the packages above a model."""
        check_is_fitted(self)
        return self._fit

    @by_parts
    def predict(self, X: Any) -> Array:
        """The curve at each row, in the target's units.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n, d)
            The formula's columns and, for a fit by groups, the keys.

        Returns
        -------
        ndarray of shape (n,)
            NaN for a row that has an empty cell, or whose group was not fitted.
        """
        return self._warned_forecast(self.select_inputs(X)).values()

    @by_parts
    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        *,
        sigma: Any = None,
    ) -> Array:
        """A band around the curve at each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n, d)
            As for `predict`.
        level : float
            The share of cases that the band should hold.
        kind : {"prediction", "confidence"}
            Whether the band is for a new reading, or for the true curve.
        sigma : float or array-like of shape (n,), optional
            The new readings' noise, if the fit had a `sigma`. By default it comes from X's column
            of sigmas, or else is the fit's usual one.

        Returns
        -------
        ndarray of shape (n, 2)
            The lower and the upper end.
        """
        frame = self.select_inputs(X)
        check_level(level)
        check_choice("kind=", kind, ("prediction", "confidence"))
        forecast = self._warned_forecast(frame)
        if kind == "confidence":
            return forecast.confidence_band(level)
        return forecast.prediction_band(level, self._fit.spec.noise.of_new_rows(frame, sigma))

    def invert(self, y: Any, level: float = 0.95) -> pd.DataFrame:
        """Read the curve backwards, as a standard curve is: the x that gives each reading.

        Parameters
        ----------
        y : float, array-like or DataFrame
            The readings, or a table that has the target's column and, for groups, the keys.
        level : float
            The level of the intervals, which carry the errors of both the curve and the reading.

        Returns
        -------
        DataFrame
            The x column, `lower` and `upper`. A reading that the curve never reaches, or reaches
            twice, gets NaN and a warning.
        """
        return self._inverted(y, level).iloc[:, :3]

    @by_parts
    def invert_table(self, X: Any, level: float | None = None) -> pd.DataFrame:
        """As `invert`, with a column `flag` that says what is wrong with a result.

        Parameters
        ----------
        X : DataFrame
            A table that has the target's column and, for groups, the keys.
        level : float, optional
            By default 0.95.

        Returns
        -------
        DataFrame
            One row for each row of X.
        """
        return self._inverted(X, self.default_level if level is None else level)

    def select_inputs(self, X: Any) -> pd.DataFrame:
        """The columns that the model uses, with the column of sigmas if X has it."""
        frame, sigma = super().select_inputs(X), self._fit.spec.noise.sigma
        if isinstance(sigma, str) and has_names(X) and sigma in (whole := as_frame(X)).columns:
            return frame.assign(**{sigma: whole[sigma].array})
        return frame

    def _specified(
        self, X: Any, y: Any, sample_weight: Any, solver: Solver, sigma: Any = None
    ) -> tuple[FitInputs, Specification]:
        inputs = read_inputs(
            self.formula,
            X,
            y,
            sigma=self.sigma if sigma is None else sigma,
            absolute_sigma=self.absolute_sigma,
            sample_weight=sample_weight,
            intercept=self.intercept,
        )
        inputs = with_noise(inputs, self.x_sigma, self.correlation, self.censored)
        spec = specify(
            inputs.equation,
            inputs.observed,
            start=self.start,
            bounds=self.bounds,
            fixed=self.fixed,
            loss=self.loss,
            noise=inputs.noise,
            solver=solver,
            derived=self.derived,
            signature=inputs.signature,
        )
        return inputs, spec

    def _parameter_ends(self, level: float, method: str) -> dict[str, Array]:
        """Each parameter's intervals, shape (groups, 2)."""
        fit = self.fitted
        check_level(level)
        check_choice("method=", method, ("profile", "linear"))
        if method == "profile":
            self._require_profile(level)
        names = fit.spec.equation.parameters
        return {name: fit.ends(fit.nodes[name], level, method == "profile") for name in names}

    def _require_profile(self, level: float) -> None:
        if not self.fitted.can_profile(level):
            raise SteadfitError(
                f"A saved model holds no rows, so it has profile intervals only at level "
                f"{USUAL_LEVEL}. Use method='linear', or fit again."
            )

    def _warned_forecast(self, frame: pd.DataFrame) -> Forecast:
        forecast = self._fit.forecast(frame)
        emit(self._fit.forecast_findings(forecast), stacklevel=5)
        return forecast

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, Array]:
        forecast, sigmas = self._fit.forecast(frame), self._fit.spec.noise.of_new_rows(frame)
        lower, upper = forecast.prediction_band(level, sigmas).T
        return {"prediction": forecast.values(), "lower": lower, "upper": upper}

    def _inverted(self, readings: Any, level: float) -> pd.DataFrame:
        fit, spec = self.fitted, self.fitted.spec
        check_level(level)
        if len(columns := spec.curve.columns) != 1:
            raise SteadfitError(
                f"Only a curve of one column can be inverted, but this formula uses "
                f"{listed(columns) or 'none'}."
            )
        frame, column = _readings(readings, spec)
        y, sides = censored_numbers(column, checked_words(self.censored))
        groups, sigmas = (
            fit.groups_of(frame),
            np.broadcast_to(spec.noise.of_new_rows(frame), len(y)),
        )
        found, flags = invert(spec, fit.curves, (groups, sigmas, y), fit.lacking(groups), level)
        found, flags = as_bounds(found, flags, sides * rises(spec, fit.curves, groups))
        names, values = [*columns, "lower", "upper", "flag"], [*found, pd.array(flags, dtype="str")]
        table = table_of(zip(names, values, strict=True)).set_axis(frame.index)
        emit(inversion_findings(reason_counts(table.iloc[:, -1]), len(y)), stacklevel=4)
        return table

    def _saved_settings(self) -> State:
        settings = super()._saved_settings()
        if np.ndim(self.sigma):  # One for each training row, and of no use to new rows.
            settings["sigma"] = None
        if self.x_sigma is not None:
            settings["x_sigma"] = dict(self._fit.spec.noise.kind.x_sigma)
        return settings

    def _fitted_state(self) -> State:
        return fit_state(self._fit, self.formula)

    def _pickled_extras(self) -> State:
        return {"rows": rows_state(self._fit.rows), "labels": self._fit.outliers}


def _readings(readings: Any, spec: Specification) -> tuple[pd.DataFrame, pd.Series]:
    """The readings' table, which has no columns if they came alone, and their column."""
    if not has_names(readings):
        cells = [readings] if np.isscalar(readings) else readings
        values = as_column(pd.Series(cells) if isinstance(cells, list) else cells, None, "y")
        return pd.DataFrame(index=values.index), values
    frame = as_frame(readings)
    name = spec.observed if spec.observed in frame.columns else spec.equation.target
    return frame, frame[find_column(name, frame, "the readings to invert")]
