"""A formula as a model that predicts, inverts, summarises and saves, with no scikit-learn."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from steadfit.core.archive import State
from steadfit.core.data.censoring import censored_numbers
from steadfit.core.data.columns import as_frame, find_column, has_names, unused_name
from steadfit.core.data.dependence import RowDependence
from steadfit.core.data.inputs import by_parts
from steadfit.core.data.sources import FrameTable
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, emit
from steadfit.core.messages import setting
from steadfit.core.model import Regressor
from steadfit.core.novelty import reason_counts
from steadfit.core.settings import check_choice, check_level
from steadfit.core.summary import Summary, plain
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.fit import fit_formula
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.bands import Prediction
from steadfit.formula.inference.history import dependence_of, late_rows, mixes_rows, require_doses
from steadfit.formula.inference.inversion import inversion_findings, invert
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.language.processes import row_dependence
from steadfit.formula.noise.life import USUAL_LIVES
from steadfit.formula.problem.inputs import FitInputs, as_table, model_text, read_inputs
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, table_of
from steadfit.formula.settings import DESCENT_SETTINGS, GROUP_SETTINGS, FormulaSettings, name_list
from steadfit.formula.specification import Specification
from steadfit.formula.state import fit_state, pickled_state, restore_fit
from steadfit.formula.summary.build import summarise

_SETTINGS = frozenset(one.name for one in fields(FormulaSettings))


class FormulaModel(Regressor):
    """A formula fitted to a table, or to each of its groups if the setting `by` is given.

    It takes any keyword of `FormulaSettings`. Its subclasses `FormulaRegressor` and `GroupFits`
    add scikit-learn's protocol, whose import takes longer than a small fit.
    """

    default_level = USUAL_LEVEL
    archive_version = 8

    _fit: FormulaFit

    def __init__(self, formula: Any = None, **settings: Any) -> None:
        vars(self).update(vars(FormulaSettings(formula=formula, **settings)))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the formula, as `FormulaRegressor.fit` describes."""
        settings = self._settings()
        if y is None and settings.formula is None:
            advice = 'Give a formula, such as "y = a*exp(-x/tau)", or ' + setting("y")
            raise SteadfitError(advice + " for a linear model.")
        self._report(self._learn(settings, X, y, sample_weight))
        return self

    @property
    def archive_kind(self) -> str:  # type: ignore[override]
        return "groups" if isinstance(self.fitted, GroupedFit) else "formula"

    @property
    def fitted(self) -> FormulaFit:
        """Return the result of the fit, for other packages of Steadfit to read."""
        self._require_fit()
        return self._fit

    @property
    def row_dependence(self) -> RowDependence | None:
        spec, fits = self.fitted.spec, self.fitted.fits
        first = fits.fitted.argmax()
        if spec.signature and mixes_rows(spec.curve, fits.params[first], fits.ranges[first]):
            return RowDependence()
        sigmas = [one.noise.sigma for one in spec.each if isinstance(one.noise.sigma, str)]
        return (found := dependence_of(spec)) and found.for_fit(sigmas, self.fitted.by)

    def row_dependence_in(self, head: pd.DataFrame, target: str | None) -> RowDependence | None:
        if not isinstance(formula := model_text(self._given_settings()["formula"]), str):
            return RowDependence() if callable(formula) else None
        equation = parse_equation(formula, head, target)
        found = row_dependence(equation.processes, [target] if target else equation.targets)
        # Unless the text states the initial time, it follows from the first and the last row.
        has_free_origin = equation.rates is not None and equation.rates.anchor is None
        return found or (RowDependence() if has_free_origin else None)

    def missing_history(self, frame: pd.DataFrame) -> Array | None:
        fit = self.fitted
        if dependence_of(fit.spec) is None:
            return None
        groups = fit.groups_of(frame)
        require_doses(fit.spec, fit.curves, frame, groups)
        return late_rows(fit.spec, fit.curves, frame, groups)

    def summary(self) -> Summary:
        return summarise(self.fitted, self.findings_)

    def parameter_table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the parameters as a table, with one row for each group or for a single fit.

        Parameters
        ----------
        level : float
            The level of the intervals. A saved model has profile intervals only at 0.95. At any
            other level, those of its groups are linear.

        Returns
        -------
        DataFrame
            The keys, each parameter and derived quantity with its error and interval, the fit's
            quality, the `initial_time` of any initial values, and the codes of its warnings.
        """
        check_level(level)
        if isinstance(fit := self.fitted, GroupedFit):
            table = fit.full_table(level)
        else:
            fit.require_profile(level)
            codes = dict.fromkeys(one.code for one in self.findings_ if one.severity == "warning")
            table = table_of([*fit.columns(level), ("findings", [", ".join(codes)])])
        if (rates := fit.spec.equation.rates) and rates.initial_parameters:
            table.insert(table.shape[1] - 1, unused_name("initial_time", table), rates.anchor)
        return table

    def posterior(self, draws: int = 4000) -> pd.DataFrame:
        """Return draws from the posterior, and warn if they cannot be trusted.

        A parameter with no prior has a flat one. The draws follow from `random_state`.

        Parameters
        ----------
        draws : int
            The number of rows. The chains run until they are worth about as many independent draws.

        Returns
        -------
        DataFrame
            A column for each parameter, derived quantity and fitted value of the noise. A group's
            own are named as in ``k[A]``.
        """
        from steadfit.formula.posterior.draws import draw_posterior  # Few fits need it.

        found = draw_posterior(self.fitted, draws)
        emit(found.findings)
        return found.draws

    @by_parts
    def predict(self, X: Any) -> Array:
        """Return the curve at each row, in the target's units.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n, d)
            The formula's columns and, for a fit by groups, the keys.

        Returns
        -------
        ndarray of shape (n,), or (n, responses) for a model that has several
            NaN for a row that has an empty cell, or whose group was not fitted.
        """
        forecasts = self._predict_and_warn(self.select_inputs(X))
        return _stack_responses([one.values() for one in forecasts])

    @by_parts
    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        *,
        sigma: Any = None,
    ) -> Array:
        """Return the prediction interval, or the curve's confidence interval, at each row.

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
        forecasts = self._predict_and_warn(frame)
        if kind == "confidence":
            return _stack_responses([one.confidence_band(level) for one in forecasts])
        sigmas = (one.spec.noise.of_new_rows(frame, sigma) for one in forecasts)
        pairs = zip(forecasts, sigmas, strict=True)
        return _stack_responses([one.prediction_band(level, own) for one, own in pairs])

    def invert(self, y: Any, level: float = 0.95) -> pd.DataFrame:
        """Return the x that gives each reading: inverse prediction from a calibration curve.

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
        return self._invert(y, level).iloc[:, :3]

    @by_parts
    def invert_table(self, X: Any, level: float | None = None) -> pd.DataFrame:
        """Return the x that gives each reading, its interval, and a `flag` that names any problem.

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
        return self._invert(X, self.default_level if level is None else level)

    def select_inputs(self, X: Any) -> pd.DataFrame:
        """Return the columns that the model uses, and those of sigmas or trials if X has them."""
        formula = self.fitted.spec.settings.formula
        frame = super().select_inputs(X := X if formula is None else as_table(X, formula))
        for sigma in (name for spec in self._fit.spec.each for name in spec.noise.sigma_columns):
            if has_names(X) and sigma in (whole := as_frame(X)).columns:
                frame = frame.assign(**{sigma: whole[sigma].array})
        _require_known_levels(self._fit.spec, frame)
        return frame

    def _arguments(self) -> State:
        if type(self).__init__ is FormulaModel.__init__:  # Its signature does not list them.
            return self._given_settings()
        return super()._arguments()

    def _settings(self) -> FormulaSettings:
        """Return the settings for the next fit. A fitted model reads `fitted.spec.settings`."""
        return FormulaSettings(**self._given_settings())

    def _given_settings(self) -> State:
        return {name: value for name, value in vars(self).items() if name in _SETTINGS}

    def _learn(
        self, settings: FormulaSettings, X: Any, y: Any, sample_weight: Any
    ) -> list[Finding]:
        """Fit, keep the result, and return the findings for `fit` to report."""
        inputs = read_inputs(settings, X, y, sample_weight)
        fit, findings, rows = fit_formula(_whole_if_needed(inputs))
        self._remember_columns(inputs.given, _used_columns(fit), inputs.table.named)
        is_variable = np.isin(fit.spec.curve.columns, fit.spec.equation.variables)
        self._learn_inputs(fit.range_detector, rows if is_variable.all() else rows[:, is_variable])
        self._keep(fit)
        return findings

    def _keep(self, fit: FormulaFit) -> None:
        """Keep a fit, new or restored. The estimators also set their own attributes from it."""
        self._fit, self.outliers_, self.cost_history_ = fit, fit.outliers, fit.history

    def _reasons(self, frame: pd.DataFrame) -> Array:
        return self._fit.novelty_reasons(frame, super()._reasons(frame))

    def _parameter_intervals(self, level: float, method: str) -> dict[str, Array]:
        """Return each parameter's intervals, shape (groups, 2)."""
        fit = self.fitted
        check_level(level)
        check_choice("method=", method, ("profile", "linear"))
        if method == "profile":
            fit.require_profile(level)
        names = fit.spec.equation.parameters
        return {name: fit.intervals(name, level, method == "profile") for name in names}

    def _predict_and_warn(self, frame: pd.DataFrame) -> list[Prediction]:
        """Return each response's prediction, and warn of rows that are extrapolated or get none."""
        forecasts = [fit.forecast(frame) for fit in self._fit.each]
        pairs = zip(self._fit.each, forecasts, strict=True)
        found = (finding for fit, one in pairs for finding in fit.findings_for(frame, one))
        self._warn_of_missing_history(frame, stacklevel=5)
        emit(dict.fromkeys(found), stacklevel=5)
        return forecasts

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, Array]:
        columns: dict[str, Array] = {}
        for fit in self._fit.each:
            forecast, sigmas = fit.forecast(frame), fit.spec.noise.of_new_rows(frame)
            values = forecast.values(), *forecast.prediction_band(level, sigmas).T
            prefix = f"{fit.spec.observed}_" if self._fit.spec.responses else ""
            names = (prefix + name for name in ("prediction", "lower", "upper"))
            columns |= dict(zip(names, values, strict=True))
            for percent in USUAL_LIVES if fit.spec.loss.is_life else ():
                names = (f"{prefix}B{percent}{end}" for end in ("", "_lower", "_upper"))
                columns |= zip(names, forecast.life_quantile(percent / 100, level), strict=True)
        return columns

    def _invert(self, readings: Any, level: float) -> pd.DataFrame:
        """Return the x, interval and flag for each reading, and warn of those that are flagged."""
        fit, spec = self.fitted, self.fitted.spec
        check_level(level)
        if spec.responses:
            raise SteadfitError("Only a model of one response can be inverted.")
        if len(columns := spec.equation.variables) != 1:
            raise SteadfitError(
                f"Only a curve of one column can be inverted, but this formula uses "
                f"{listed(columns) or 'none'}.",
                columns=columns,
            )
        frame, column = _readings(readings, spec)
        y, sides = censored_numbers(column, spec.settings.censored or {})
        y, groups = spec.noise.proportions(frame, y), fit.groups_of(frame)
        sigmas = np.broadcast_to(spec.noise.of_new_rows(frame), len(y))
        no_curve, codes = fit.no_curve_reasons(frame, groups), _level_codes(spec, frame)
        found, flags = invert(spec, fit.curves, (groups, sigmas, y), sides, no_curve, level, codes)
        borrowed = fit.new_group_reasons(frame, groups)
        for row in np.flatnonzero(borrowed != ""):
            flags[row] = "; ".join(filter(None, [borrowed[row], flags[row]]))
        names, values = [*columns, "lower", "upper", "flag"], [*found, pd.array(flags, dtype="str")]
        table = table_of(zip(names, values, strict=True)).set_axis(frame.index)
        flagged = table.iloc[:, -1]
        emit(inversion_findings(reason_counts(flagged), len(y), flagged), stacklevel=4)
        return table

    def _saved_settings(self) -> State:
        """Return the settings in forms that a file can hold, for the estimator that loads it."""
        settings = super()._saved_settings()
        if np.ndim(settings["sigma"]):  # One for each training row, and of no use to new rows.
            settings["sigma"] = None
        if not self.__sklearn_is_fitted__():
            return settings
        fit, resolved = self._fit, self._fit.spec.settings
        if isinstance(settings["formula"], PathLike):
            settings["formula"] = resolved.formula
        if isinstance(settings["sigma"], Mapping):
            settings["sigma"] = resolved.sigma
        if fit.spec.by_group:
            settings |= {"start": resolved.start or None, "fixed": resolved.fixed or None}
        settings |= {"x_sigma": resolved.x_sigma or None, "leave_out": plain(resolved.leave_out)}
        if not isinstance(fit, GroupedFit):
            return {name: settings[name] for name in settings if name not in GROUP_SETTINGS}
        for name in ("shared", "random"):
            settings[name] = None if settings[name] is None else name_list(name, settings[name])
        if resolved.reference is not None:
            settings["reference"] = fit.keys.names([fit.reference()])[0]
        settings["by"] = fit.keys.by
        return {name: settings[name] for name in settings if name not in DESCENT_SETTINGS}

    def _fitted_state(self) -> State:
        return fit_state(self._fit)

    def _pickled_extras(self) -> State:
        return pickled_state(self._fit)

    def _restore(self, state: State, version: int) -> None:
        fit = restore_fit(state, version, self._settings())
        if _used_columns(fit) != self.used_columns:
            raise ValueError("the formula does not match its columns")
        self._keep(fit)


def _whole_if_needed(inputs: FitInputs) -> FitInputs:
    """Return the inputs with the table in memory, if a Python function cannot take it in parts."""
    table, spec = inputs.table, inputs.spec
    if table.in_memory or not spec.signature:
        return inputs
    x = spec.inputs(table.head)
    ranges = np.column_stack([np.fmin.reduce(x), np.fmax.reduce(x)])
    params = np.clip(np.nan_to_num(spec.start, nan=1.0), spec.curve.lower, spec.curve.upper)
    if not mixes_rows(spec.curve, params, ranges):
        return inputs
    return inputs._replace(table=FrameTable(table.collect(), table.named))


def _used_columns(fit: FormulaFit) -> list[str]:
    return list(dict.fromkeys([*fit.by, *fit.spec.curve.columns]))


def _stack_responses(each: list[Array]) -> Array:
    return each[0] if len(each) == 1 else np.stack(each, axis=1)


def _level_codes(spec: Specification, frame: pd.DataFrame) -> Array:
    """Return the codes (n, treatments) of the levels of readings that are to be inverted."""
    names = [name for name in spec.curve.columns if name not in spec.equation.variables]
    if not set(names) <= set(frame.columns):
        raise SteadfitError(
            "Each level has its own curve, so give the readings as a table with the columns "
            f"{listed([*names, spec.observed])}."
        )
    _require_known_levels(spec, frame[names])
    return spec.matrix(frame, names)


def _require_known_levels(spec: Specification, frame: pd.DataFrame) -> None:
    for treatment in spec.equation.treatments:
        if treatment.column in frame:
            treatment.require_known(frame[treatment.column])


def _readings(readings: Any, spec: Specification) -> tuple[pd.DataFrame, pd.Series]:
    """Return the table of readings to invert, and its target column.

    If the readings are bare values, the table has an index but no columns.
    """
    if not has_names(readings):
        cells = [readings] if np.isscalar(readings) else readings
        values = as_column(pd.Series(cells) if isinstance(cells, list) else cells, None, "y")
        return pd.DataFrame(index=values.index), values
    frame = as_frame(readings)
    name = spec.observed if spec.observed in frame.columns else spec.equation.target
    return frame, frame[find_column(name, frame, "the readings to invert")]
