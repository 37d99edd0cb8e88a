"""The scikit-learn estimator that fits a formula."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from steadfit.core.archive import State, checked_array
from steadfit.core.data.cells import matrix
from steadfit.core.data.columns import unused_name
from steadfit.core.data.inputs import by_parts
from steadfit.core.errors import SteadfitError
from steadfit.core.familiar import RangeJudge
from steadfit.core.findings import emit
from steadfit.core.settings import check_choice, check_level, seed_of
from steadfit.core.summary import Summary
from steadfit.core.types import Array
from steadfit.formula.arguments import as_table
from steadfit.formula.base import FormulaModel
from steadfit.formula.fitting import Fit
from steadfit.formula.inference.bands import (
    confidence_band,
    extrapolation,
    prediction_band,
    predictions,
)
from steadfit.formula.inference.derived import derived_quantities, estimate, parameter_estimates
from steadfit.formula.inference.inversion import Standards
from steadfit.formula.inference.profiles import Profile
from steadfit.formula.inference.shape_measures import one_row, peak_table, shape_quantities
from steadfit.formula.inference.uncertainty import Quantity
from steadfit.formula.pipeline import analyse
from steadfit.formula.specification import Solver, Specification
from steadfit.formula.state import fit_from, specification_from, specification_state
from steadfit.formula.summary import summarise, with_peaks_and_replicates


class FormulaRegressor(FormulaModel):
    """Fits a formula to a table, with no need of starting values, and says what is wrong.

    >>> fit = FormulaRegressor("rate = Vm*conc/(K+conc)").fit(table)
    >>> fit.params_, fit.stderr_, fit.findings_

    Parameters
    ----------
    formula : text, a function such as `f(x, a, b)`, or None for a model linear in all columns.
        Names that are not columns are parameters.
    start, fixed : dicts of values by parameter name. A start may name only some parameters.
    bounds : a dict of (lower, upper) by parameter name, with None for no bound.
    loss : "squared", "relative", "poisson", or a robust one: "huber", "soft_l1", "cauchy" or
        "bisquare".
    solver : "lm" (Levenberg–Marquardt), "gd" (gradient descent) or "adam".
    search : whether "lm" searches for a better fit than the start leads to.
    sigma : each row's standard deviation, in the target's units: a column's name, or one number.
        `fit` also takes it as values.
    absolute_sigma : if False, sigma gives only the rows' noise relative to each other.
    derived : a dict of expressions of the parameters, such as {"half_life": "log(2)*tau"}.
    intercept : whether the linear model has one.
    max_steps : the limit on the solver's steps from the start.
    learning_rate, target_mape : for "gd" and "adam". Without a rate, "gd" adapts its own.
    random_state, n_jobs : the search's seed, and the number of threads (None for every core).

    Attributes
    ----------
    params_, stderr_ : dicts by parameter name. An error that is unknown is NaN.
    covariance_, correlation_ : arrays, in the order of `params_`.
    derived_ : a dict of (value, stderr, lower, upper) by name, including a shape's, such as ec90.
    peaks_ : a DataFrame of each named peak's centre, height, fwhm and area, with their errors.
    rss_ : the residual sum of squares, unweighted and on the scale of the left side.
    aic_, aicc_, bic_ : information criteria.
    outliers_ : under a robust loss, the index labels of the outlying rows.
    cost_history_ : for "gd" and "adam", the cost at the start and after each step.
    findings_ : a list of Finding.
    """

    archive_kind = "formula"

    _spec: Specification
    _fit: Fit
    #: The rows that profile intervals need. A saved model holds only its 95% intervals.
    _profile: Profile | None
    _saved_intervals: Array | None

    def __init__(
        self,
        formula: str | Callable[..., Any] | None = None,
        *,
        start: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, float] | None = None,
        loss: str = "squared",
        solver: str = "lm",
        search: bool = True,
        sigma: Any = None,
        absolute_sigma: bool = True,
        derived: Mapping[str, str] | None = None,
        intercept: bool = True,
        max_steps: int | None = None,
        learning_rate: float | None = None,
        target_mape: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.formula = formula
        self.start = start
        self.bounds = bounds
        self.fixed = fixed
        self.loss = loss
        self.solver = solver
        self.search = search
        self.sigma = sigma
        self.absolute_sigma = absolute_sigma
        self.derived = derived
        self.intercept = intercept
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.target_mape = target_mape
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, sigma: Any = None) -> Self:
        """Fit a table that holds the formula's left side, or X with that side's variable as y.

        `y`, `sample_weight` and `sigma` may each be values or the name of a column. A weight acts
        as a relative sigma of 1/√weight.
        """
        solver = Solver(
            self.solver, self.search, self.max_steps, self.learning_rate, self.target_mape
        )
        inputs, spec = self._specified(X, y, sample_weight, solver, sigma)
        derived_quantities(spec, self.derived)  # A slip in one is refused before the work starts.
        result = analyse(spec, inputs, seed_of(self.random_state), self.n_jobs)
        self._remember_columns(inputs.given, spec.curve.columns, inputs.table.named)
        self._judge = RangeJudge(
            dict(zip(spec.curve.columns, map(tuple, result.fit.ranges.tolist()), strict=True))
        )
        self._profile, self._saved_intervals = result.profile, None
        self._lack_of_fit = result.lack_of_fit
        self._keep(spec, result.fit, result.outliers, result.history)
        self._report(result.findings)
        return self

    @by_parts
    def predict(self, X: Any) -> Array:
        """The curve in the target's units. A row with an empty cell gets NaN."""
        x = self._matrix(self.select_inputs(X))
        emit(extrapolation(self._spec, self._fit, x), stacklevel=4)
        return predictions(self._spec, self._fit, x)

    @by_parts
    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        *,
        sigma: Any = None,
    ) -> Array:
        """Bounds of shape (n, 2): for a new reading, or with kind="confidence" for the curve.

        A reading's noise comes from `sigma`, or X's column of sigmas, or the fit's usual sigma.
        """
        frame = self.select_inputs(X)
        check_level(level)
        check_choice("kind=", kind, ("prediction", "confidence"))
        x = self._matrix(frame)
        emit(extrapolation(self._spec, self._fit, x), stacklevel=4)
        if kind == "confidence":
            return confidence_band(self._spec, self._fit, x, level)
        sigmas = self._spec.noise.of_new_rows(frame, sigma)
        return prediction_band(self._spec, self._fit, x, level, sigmas)

    def intervals(
        self, level: float = 0.95, method: Literal["profile", "linear"] = "profile"
    ) -> dict[str, tuple[float, float]]:
        """Each parameter's interval: by the profile likelihood, or as value ± t·stderr.

        An end that the data does not set is infinite.
        """
        check_is_fitted(self)
        check_level(level)
        check_choice("method=", method, ("profile", "linear"))
        ends = self._profile_ends(level) if method == "profile" else None
        estimates = parameter_estimates(self._spec, self._fit, level, ends)
        return {name: (found.lower, found.upper) for name, found in estimates.items()}

    def derive(self, expression: str, level: float = 0.95) -> Quantity:
        """An expression of the parameters, such as "log(2)*tau": (value, stderr, lower, upper)."""
        check_is_fitted(self)
        check_level(level)
        return estimate(self._spec.quantity(expression), self._spec, self._fit, level)

    def parameter_table(self, level: float = 0.95) -> pd.DataFrame:
        """The row that --params-out writes: each parameter and derived quantity, with intervals."""
        check_is_fitted(self)
        check_level(level)
        spec, fit = self._spec, self._fit
        found = parameter_estimates(spec, fit, level, self._profile_ends(level))
        for name, node in (shape_quantities(spec) | derived_quantities(spec, self.derived)).items():
            found[unused_name(name, found)] = estimate(node, spec, fit, level)
        return one_row(found, fit.quality, self.findings_)

    def summary(self) -> Summary:
        check_is_fitted(self)
        level = self.default_level
        parameters = parameter_estimates(self._spec, self._fit, level, self._profile_ends(level))
        steps = len(self.cost_history_) - 1 if len(self.cost_history_) else None
        summary = summarise(self._spec, self._fit, parameters, self.derived_, self.findings_, steps)
        return with_peaks_and_replicates(summary, self.peaks_, self._lack_of_fit)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = not isinstance(self.formula, str)
        return tags

    def _keep(self, spec: Specification, fit: Fit, outliers: list[Any], history: Array) -> None:
        self._spec, self._fit = spec, fit
        estimates = parameter_estimates(spec, fit, self.default_level)
        self.params_ = {name: found.value for name, found in estimates.items()}
        self.stderr_ = {name: found.stderr for name, found in estimates.items()}
        is_free = np.array([name not in spec.fixed for name in estimates])
        free = np.ix_(is_free, is_free)
        self.covariance_ = np.zeros((len(estimates),) * 2)
        self.correlation_ = np.full((len(estimates),) * 2, np.nan)
        self.covariance_[free] = fit.uncertainty.covariance
        self.correlation_[free] = fit.uncertainty.correlation
        measure = partial(estimate, spec=spec, fit=fit, level=self.default_level)
        quantities = shape_quantities(spec) | derived_quantities(spec, self.derived)
        self.derived_ = {name: measure(node) for name, node in quantities.items()}
        self.peaks_ = peak_table(spec, measure)
        quality = fit.quality
        self.rss_, self.aic_, self.aicc_, self.bic_ = (
            quality.rss,
            quality.aic,
            quality.aicc,
            quality.bic,
        )
        self.outliers_, self.cost_history_ = outliers, history

    def _profile_ends(self, level: float) -> Array | None:
        """Shape (p, 2), or None where the linear intervals are the profile's too."""
        if self._profile is not None:
            return self._profile.intervals(level)
        if self._saved_intervals is not None and level != self.default_level:
            raise SteadfitError(
                "A saved model holds no rows, so it has profile intervals only at level 0.95. Use "
                "method='linear', or fit again."
            )
        return self._saved_intervals

    def select_inputs(self, X: Any) -> pd.DataFrame:
        return super().select_inputs(X if self.formula is None else as_table(X, self.formula))

    def _matrix(self, frame: pd.DataFrame) -> Array:
        return matrix(frame, self.used_columns).T

    def _prediction_columns(self, frame: pd.DataFrame, level: float) -> dict[str, Array]:
        x, sigmas = self._matrix(frame), self._spec.noise.of_new_rows(frame)
        lower, upper = prediction_band(self._spec, self._fit, x, level, sigmas).T
        return {"prediction": predictions(self._spec, self._fit, x), "lower": lower, "upper": upper}

    def _standards(self, frame: pd.DataFrame, level: float) -> Standards:
        return Standards.of_fit(self._spec, self._fit, len(frame), level)

    def _fitted_state(self) -> State:
        return {
            "specification": specification_state(self._spec, self.formula),
            "fit": asdict(self._fit),
            "intervals": self._profile_ends(self.default_level),
            "outliers": [
                label if isinstance(label, int) else str(label) for label in self.outliers_
            ],
            "history": self.cost_history_,
            "lack_of_fit": self._lack_of_fit,
        }

    def _restore(self, state: State, version: int) -> None:
        spec = specification_from(state["specification"])
        size, ends = len(spec.curve.parameters), state["intervals"]
        if list(spec.curve.columns) != self.used_columns:
            raise ValueError("the formula does not match its columns")
        self._profile = None
        self._lack_of_fit = {name: float(value) for name, value in state["lack_of_fit"].items()}
        self._saved_intervals = None if ends is None else checked_array(ends, (size, 2))
        history = checked_array(state["history"], (None,))
        self._keep(spec, fit_from(state["fit"], spec), list(state["outliers"]), history)
