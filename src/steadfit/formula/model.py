"""What one fit of a formula and the fits of many groups do alike."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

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
from steadfit.formula.inference.bands import Forecast
from steadfit.formula.inference.inversion import as_bounds, inversion_findings, invert, rises
from steadfit.formula.inputs import FitInputs, read_inputs, with_noise
from steadfit.formula.problem.specify import specify
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, table_of
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.specification import Specification
from steadfit.formula.state import fit_state, rows_state

Formula = str | PathLike[str] | Callable[..., Any] | None


class FormulaModel(Regressor):
    """A subclass's constructor stores these settings, which `FormulaRegressor` describes."""

    default_level = USUAL_LEVEL

    formula: Formula
    start: Mapping[str, Any] | None
    bounds: Mapping[str, tuple[float | None, float | None]] | None
    fixed: Mapping[str, Any] | None
    constraints: Sequence[str] | None
    fit_range: Mapping[str, tuple[float | None, float | None]] | None
    loss: str
    sigma: Any
    absolute_sigma: bool
    x_sigma: Any
    correlation: str | None
    censored: Mapping[str, str] | None
    derived: Mapping[str, str] | None
    intercept: bool

    _fit: FormulaFit

    def __new__(cls, formula: Formula = None, *args: Any, **settings: Any) -> Any:
        if cls is not FormulaModel:
            return super().__new__(cls)
        from steadfit.formula.dispatch import Groups, Single

        return super().__new__(Single if settings.get("by") is None else Groups)

    @property
    def fitted(self) -> FormulaFit:
        """All that the fit learned. For the packages above a model."""
        self._require_fit()
        return self._fit

    @property
    def by_response(self) -> list[Self]:
        """This model as one of each response alone. For the packages above a model."""
        views = [copy(self) for _ in self.fitted.each]
        for view, fit in zip(views, self._fit.each, strict=True):
            view._fit = fit
        return views

    @by_parts
    def predict(self, X: Any) -> Array:
        """The curve at each row, in the target's units.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n, d)
            The formula's columns and, for a fit by groups, the keys.

        Returns
        -------
        ndarray of shape (n,), or (n, responses) for a model that has several
            NaN for a row that has an empty cell, or whose group was not fitted.
        """
        return _side_by_side(
            [one.values() for one in self._warned_forecasts(self.select_inputs(X))]
        )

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
        ndarray of shape (n, 2), or (n, responses, 2)
            The lower and the upper end.
        """
        frame = self.select_inputs(X)
        check_level(level)
        check_choice("kind=", kind, ("prediction", "confidence"))
        forecasts = self._warned_forecasts(frame)
        if kind == "confidence":
            return _side_by_side([one.confidence_band(level) for one in forecasts])
        return _side_by_side(
            [
                one.prediction_band(level, one.spec.noise.of_new_rows(frame, sigma))
                for one in forecasts
            ]
        )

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
        frame = super().select_inputs(X)
        for sigma in (spec.noise.sigma for spec in self._fit.spec.each):
            if isinstance(sigma, str) and has_names(X) and sigma in (whole := as_frame(X)).columns:
                frame = frame.assign(**{sigma: whole[sigma].array})
        return frame

    def _specified(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        solver: Solver,
        sigma: Any = None,
        kept: Sequence[str] = (),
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
            constraints=self.constraints,
            fit_range=self.fit_range,
            kept=kept,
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

    def _warned_forecasts(self, frame: pd.DataFrame) -> list[Forecast]:
        """One for each response."""
        forecasts = [fit.forecast(frame) for fit in self._fit.each]
        found = (
            fit.forecast_findings(one) for fit, one in zip(self._fit.each, forecasts, strict=True)
        )
        emit(dict.fromkeys(finding for own in found for finding in own), stacklevel=5)
        return forecasts

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, Array]:
        columns: dict[str, Array] = {}
        for fit in self._fit.each:
            forecast, sigmas = fit.forecast(frame), fit.spec.noise.of_new_rows(frame)
            values = forecast.values(), *forecast.prediction_band(level, sigmas).T
            prefix = f"{fit.spec.observed}_" if self._fit.spec.responses else ""
            names = (prefix + name for name in ("prediction", "lower", "upper"))
            columns |= dict(zip(names, values, strict=True))
        return columns

    def _inverted(self, readings: Any, level: float) -> pd.DataFrame:
        fit, spec = self.fitted, self.fitted.spec
        check_level(level)
        if spec.responses:
            raise SteadfitError("Only a model of one response can be inverted.")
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
        spec = self._fit.spec if self.__sklearn_is_fitted__() else None
        if spec and isinstance(self.formula, PathLike):
            settings["formula"] = spec.equation.text
        if spec and spec.by_group:
            settings |= {name: spec.asked[name] or None for name in ("start", "fixed")}
        if spec and isinstance(self.sigma, Mapping):
            settings["sigma"] = spec.noise.sigma
        elif np.ndim(self.sigma):  # One for each training row, and of no use to new rows.
            settings["sigma"] = None
        if self.x_sigma is not None:
            settings["x_sigma"] = dict(self._fit.spec.noise.kind.x_sigma)
        return settings

    def _fitted_state(self) -> State:
        return fit_state(self._fit, self.formula)

    def _pickled_extras(self) -> State:
        return {"rows": rows_state(self._fit.rows), "labels": self._fit.outliers}


def _side_by_side(each: list[Array]) -> Array:
    return each[0] if len(each) == 1 else np.stack(each, axis=1)


def _readings(readings: Any, spec: Specification) -> tuple[pd.DataFrame, pd.Series]:
    """The readings' table, which has no columns if they came alone, and their column."""
    if not has_names(readings):
        cells = [readings] if np.isscalar(readings) else readings
        values = as_column(pd.Series(cells) if isinstance(cells, list) else cells, None, "y")
        return pd.DataFrame(index=values.index), values
    frame = as_frame(readings)
    name = spec.observed if spec.observed in frame.columns else spec.equation.target
    return frame, frame[find_column(name, frame, "the readings to invert")]
