"""The scikit-learn estimator that fits a formula to one table."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from steadfit.core.findings import emit
from steadfit.core.settings import check_level
from steadfit.core.types import Array
from steadfit.formula.estimators.base import Formula, FormulaEstimator
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.result import USUAL_LEVEL, FormulaFit


@dataclass(eq=False, repr=False)
class FormulaRegressor(FormulaEstimator):
    """Fits a formula to a table, with no need of starting values, and says what is wrong.

    Parameters
    ----------
    formula : str, path, callable or None
        Text such as ``"rate = Vm*conc/(K+conc)"``, in which names that are not columns are
        parameters; several statements, such as ``"dA/dt = -k*A; A(0) = 1"``; the path of a file
        of such text; a function such as ``f(x, a, b)``; or None for a model linear in all columns.
    start : dict of float, optional
        Starting values, for some parameters or all.
    bounds : dict of (float or None, float or None), optional
        Each parameter's lower and upper bound, with None for no bound.
    fixed : dict of float, optional
        Parameters that are not fitted.
    constraints : list of str, optional
        Relations between parameters, such as ``["ka > CL/V"]`` or ``["area1 = 2*area2"]``.
    priors : dict of str, optional
        What is known of parameters beforehand, such as ``{"k": "lognormal(0.3, 1)"}``. The fit is
        then the posterior mode, and its errors include the priors.
    fit_range : dict of (float or None, float or None), optional
        The range of a column within which rows are fitted. The model still sees the others.
    leave_out : list, optional
        Rows that are not fitted: index labels, tests such as ``"x > 20"``, or both. A note lists
        them. The table must be in memory.
    loss : str, optional
        By default, least squares with errors that hold for the noise that is there, or "binomial"
        for ``dead/total = ...`` and for a response of 0 and 1. "squared", for the textbook errors;
        "relative", for noise in proportion to the curve; "poisson" or "negative_binomial", for
        counts; "weibull" or "lognormal", for lives whose scale is the formula; or, against
        outliers, "huber", "soft_l1", "cauchy" or "bisquare". With "auto", the kind of noise is
        chosen by likelihood.
    solver : {"lm", "gd", "adam"}
        Levenberg–Marquardt, gradient descent or Adam.
    search : bool
        Whether "lm" searches for a better fit than the start leads to.
    time_limit : float, optional
        The seconds after which the fit ends, with the best fit so far and a warning.
    sigma : str, float or dict, optional
        Each row's standard deviation, in the target's units: a column's name, one number, or one
        of those for each response. Without it, each response has a noise level of its own.
    absolute_sigma : bool
        If False, `sigma` gives only the rows' noise relative to each other.
    x_sigma : dict of str or float, optional
        The standard deviation of each column that is itself measured with error: the name of a
        column, or one number. The fit then minimises orthogonal distances.
    correlation : str, optional
        "ar1", for noise that drifts from row to row. "ar1(time)" names the column that orders them.
    censored : dict of str, optional
        The limit that each word among the readings stands for, as in ``{"BLQ": "<0.05"}``. A cell
        such as ``<0.05`` needs no entry.
    event : str, optional
        The column that says which units failed, or a test such as ``"status == 2"``. The others
        outlived their readings. Without a `loss`, the lives are Weibull.
    derived : dict of str, optional
        Expressions of the parameters to report, such as ``{"half_life": "log(2)*tau"}``, or for
        life data ``{"B10": "B10(temp = 130)"}``.
    intercept : bool
        Whether the linear model has one.
    max_steps : int, optional
        The limit on the solver's steps from the start.
    learning_rate : float, optional
        For "gd" and "adam". Without it, "gd" adapts its own.
    target_mape : float, optional
        Stops "gd" or "adam" at this mean absolute percentage error (MAPE), as a fraction.
    random_state : int, Generator or None
        The search's seed.
    n_jobs : int, optional
        The number of threads. By default, every core.

    Attributes
    ----------
    params_, stderr_ : dict of float
        Each parameter's value and standard error. An error that is unknown is NaN.
    covariance_, correlation_ : ndarray of shape (p, p)
        In the order of `params_`.
    derived_ : dict of (value, stderr, lower, upper)
        The derived quantities, including the definitions and a shape's own, such as ``ec90``.
    peaks_ : DataFrame
        Each named peak's centre, height, full width at half maximum (fwhm) and area, with errors.
    rss_ : float
        The residual sum of squares, unweighted, on the left side's scale and over all responses.
    responses_ : list of str
        The columns that are fitted, in the order in which `predict` gives them.
    noise_ : dict
        The noise's fitted values, such as "sigma", "autocorrelation", "dispersion" or "shape".
    loglik_ : float
        The log-likelihood of the readings.
    aic_, aicc_, bic_ : float
        Akaike's information criterion, its small-sample form, and the Bayesian one.
    outliers_ : list
        Under a robust loss, the index labels of the outlying rows.
    cost_history_ : ndarray
        For "gd" and "adam", the cost at the start and after each step.
    findings_ : list of Finding
        What is wrong with the fit, or worth knowing.

    Examples
    --------
    >>> fit = FormulaRegressor("rate = Vm*conc/(K+conc)").fit(table)
    >>> fit.params_, fit.stderr_, fit.findings_
    """

    formula: Formula = None
    _: KW_ONLY
    solver: str = "lm"
    learning_rate: float | None = None
    target_mape: float | None = None

    archive_kind = "formula"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, sigma: Any = None) -> Self:
        """Fit the formula.

        Parameters
        ----------
        X : DataFrame, array-like, PyArrow dataset or Dask table
            The formula's columns. Without `y`, it also holds the left side's.
        y : str or array-like of shape (n,), optional
            The readings, or the name of their column.
        sample_weight : str or array-like of shape (n,), optional
            Row weights. A weight acts as a relative sigma of 1/√weight.
        sigma : str, float or array-like of shape (n,), optional
            Takes the place of the setting `sigma`.

        Returns
        -------
        FormulaRegressor
            This model, fitted.
        """
        settings = self._settings() if sigma is None else replace(self._settings(), sigma=sigma)
        self._report(self._learn(settings, X, y, sample_weight))
        return self

    def intervals(
        self, level: float = 0.95, method: Literal["profile", "linear"] = "profile"
    ) -> dict[str, tuple[float, float]]:
        """Return each parameter's confidence interval.

        Parameters
        ----------
        level : float
            The confidence level, such as 0.95.
        method : {"profile", "linear"}
            By the profile likelihood, or as value ± t·stderr.

        Returns
        -------
        dict of (lower, upper)
            An end that the data does not set is infinite.
        """
        found = self._parameter_intervals(level, method).items()
        return {name: (float(ends[0, 0]), float(ends[0, 1])) for name, ends in found}

    def derive(self, expression: str, level: float = 0.95) -> Quantity:
        """Return an expression of the parameters, with its error and its profile interval.

        The error is by the delta method. A saved model holds no rows, so it warns and gives a
        linear interval, except at 0.95 for a named quantity or an expression of one parameter.

        Parameters
        ----------
        expression : str
            Such as ``"log(2)*tau"``. It may name derived quantities, as in ``"area1/area2"``.
        level : float
            The level of the interval.

        Returns
        -------
        (value, stderr, lower, upper)
            A named tuple.
        """
        fit = self.fitted
        check_level(level)
        node = fit.spec.quantity(expression, fit.derived)
        emit(fit.interval_findings(node, level) + fit.undefined_findings({expression: node}))
        return fit.quantity(node, level)

    @property
    def derived_(self) -> dict[str, Quantity]:
        fit = self.fitted
        return {name: fit.quantity(node, USUAL_LEVEL) for name, node in fit.derived.items()}

    @property
    def covariance_(self) -> Array:
        return self.fitted.covariances[0]

    @property
    def correlation_(self) -> Array:
        return self.fitted.covariances[1]

    @property
    def aic_(self) -> float:
        return self._criteria()["aic"]

    @property
    def aicc_(self) -> float:
        return self._criteria()["aicc"]

    @property
    def bic_(self) -> float:
        return self._criteria()["bic"]

    @property
    def peaks_(self) -> pd.DataFrame:
        return self.fitted.peak_table()

    def _criteria(self) -> dict[str, float]:
        return self.fitted.fits.quality.criteria(self._fit.spec)

    def _keep(self, fit: FormulaFit) -> None:
        super()._keep(fit)
        names = fit.spec.equation.parameters
        values, errors = fit.fits.params[0], fit.fits.uncertainty.stderr[0]
        if names != fit.spec.curve.parameters:  # Some are fixed, or follow from the free ones.
            values = np.array([fit.estimates[name].value[0] for name in names])
            errors = np.array([fit.estimates[name].stderr[0] for name in names])
        self.params_ = dict(zip(names, values.tolist(), strict=True))
        self.stderr_ = dict(zip(names, errors.tolist(), strict=True))
        self.rss_ = float(fit.fits.quality.rss[0])
        self.responses_ = [one.observed for one in fit.spec.each]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self.formula is None or callable(self.formula)
        return tags
