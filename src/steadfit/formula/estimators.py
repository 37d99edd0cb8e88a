"""The scikit-learn estimators that fit a formula, to one table or to each of its groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.estimator import RegressionEstimator
from steadfit.core.findings import emit, quietly
from steadfit.core.model import named_column
from steadfit.core.settings import check_level
from steadfit.core.types import Array
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.inference.noise_values import named_noise
from steadfit.formula.model import FormulaModel
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, GroupedFit, estimate_columns
from steadfit.formula.settings import DESCENT_SETTINGS, FormulaSettings

Formula = str | PathLike[str] | Callable[..., Any] | None


@dataclass(eq=False, repr=False, kw_only=True)
class _FormulaEstimator(FormulaModel, RegressionEstimator):
    """The arguments that both estimators take. Each is a field of `FormulaSettings`."""

    start: Mapping[str, Any] | None = None
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    fixed: Mapping[str, Any] | None = None
    constraints: Sequence[str] | None = None
    fit_range: Mapping[str, tuple[float | None, float | None]] | None = None
    leave_out: Sequence[Any] | None = None
    loss: str | None = None
    search: bool = True
    sigma: Any = None
    absolute_sigma: bool = True
    x_sigma: Any = None
    correlation: str | None = None
    censored: Mapping[str, str] | None = None
    derived: Mapping[str, str] | None = None
    intercept: bool = True
    max_steps: int | None = None
    random_state: Any = 0
    n_jobs: int | None = None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of the target's variance that the predictions explain.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n, d)
            The rows to predict.
        y : array-like of shape (n,) or str
            The observed values, or the name of their column in X, whose empty cells do not count.
            For ``dead/total = ...``, they are the counts if X has the totals, or else proportions.
        sample_weight : array-like of shape (n,) or str, optional
            A weight for each row, or the name of their column in X.

        Returns
        -------
        float
            1 for perfect predictions, 0 for those no better than the mean, and less for worse.
        """
        spec = self.fitted.spec
        if spec.noise.trials and isinstance(X, pd.DataFrame):
            counts = numbers(
                named_column(X, y, "the target") if isinstance(y, str) else pd.Series(y)
            )
            X, y = X.assign(**{spec.observed: spec.noise.proportions(X, counts)}), spec.observed
        return super().score(X, y, sample_weight)

    @property
    def noise_(self) -> dict[str, Any]:
        fit = self.fitted
        named = named_noise(fit.spec, fit.fits)
        if isinstance(fit, GroupedFit) and fit.roles.own.all():
            return named
        # Groups that share their noise differ only in their weights, or in lacking a response.
        known = {name: np.sort(one[fit.fits.fitted & pd.notna(one)]) for name, one in named.items()}
        return {
            name: one[len(one) // 2].item() if len(one) else np.nan for name, one in known.items()
        }

    @property
    def loglik_(self) -> float:
        fit = self.fitted
        if isinstance(fit, GroupedFit) and fit.population:
            return -fit.population.deviance / 2
        return -float(fit.fits.quality.deviance[fit.fits.fitted].sum()) / 2


@dataclass(eq=False, repr=False)
class FormulaRegressor(_FormulaEstimator):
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
    fit_range : dict of (float or None, float or None), optional
        The range of a column within which rows are fitted. The model still sees the others.
    leave_out : list, optional
        Rows that are not fitted: index labels, tests such as ``"x > 20"``, or both. A note lists
        them. The table must be in memory.
    loss : str, optional
        By default, least squares with errors that hold for the noise that is there, or "binomial"
        for ``dead/total = ...`` and for a response of 0 and 1. "squared", for the textbook errors;
        "relative", for noise in proportion to the curve; "poisson" or "negative_binomial", for
        counts; or, against outliers, "huber", "soft_l1", "cauchy" or "bisquare". With "auto", the
        kind of noise is chosen by likelihood.
    solver : {"lm", "gd", "adam"}
        Levenberg–Marquardt, gradient descent or Adam.
    search : bool
        Whether "lm" searches for a better fit than the start leads to.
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
    derived : dict of str, optional
        Expressions of the parameters to report, such as ``{"half_life": "log(2)*tau"}``.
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
        The noise's fitted values, such as "sigma", "autocorrelation", "dispersion" or "theta".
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
        emit(fit.interval_findings(node, level))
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


@dataclass(eq=False, repr=False)
class GroupFits(_FormulaEstimator):
    """A formula fitted to each group of a table. `fit_groups` makes one.

    Parameters
    ----------
    formula : str, callable or None
        As in `FormulaRegressor`.
    by : str or list of str
        The column, or the columns, whose values tell the groups apart.
    shared : list of str, optional
        The parameters that take one value in all groups.
    random : list of str, optional
        The parameters whose values in the groups are drawn from a normal population. One that is
        named as ``"log(ka)"``, or has a lower bound of zero, is normal in its logarithm.
    parallel : bool
        Whether to fit parallel curves, for `potency`: all parameters are shared but the one that
        scales the dose.
    reference : key, optional
        The group that ratios compare with. By default, the first one fitted.
    start, fixed : dict, optional
        As in `FormulaRegressor`. A value may also be a dict by group.
    bounds, constraints, fit_range, leave_out, loss, search, sigma, absolute_sigma : optional
        As in `FormulaRegressor`. Each holds for every group.
    x_sigma, correlation, censored, derived, intercept, max_steps, random_state, n_jobs : optional
        Likewise.

    Attributes
    ----------
    table : DataFrame
        A row for each group: its key, each parameter and derived quantity, their
        ``<name>_stderr``, ``rss``, and the codes of its warnings as ``findings``.
    population, population_stderr : dict of float
        With `random`, the population's value of each random and shared parameter, and its error.
    between : dict of float
        With `random`, each random parameter's standard deviation between groups.
    rss_, chi2_, aic_, aicc_, bic_ : float
        Of all groups together. χ² is NaN unless the noise is known.
    noise_ : dict
        The noise's fitted values. Without `shared` or `random`, each has an entry for each group.
    loglik_ : float
        The log-likelihood of all groups. With `random`, the random values are integrated out.
    f_test_ : (f, df1, df2, p) or None
        With `shared`, the test against separate values.
    outliers_ : list
        Under a robust loss, the index labels of the outlying rows.
    findings_ : list of Finding
        Each names the groups that it is about.
    """

    formula: Formula
    by: str | Sequence[str]
    _: KW_ONLY
    shared: Sequence[str] | None = None
    random: Sequence[str] | None = None
    parallel: bool = False
    reference: Any = None

    archive_kind = "groups"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit each group. The columns that the fit uses are held in memory, wherever X lies.

        Parameters
        ----------
        X : DataFrame, PyArrow dataset or Dask table
            The keys and the formula's columns.
        y, sample_weight : str or array-like, optional
            As in `FormulaRegressor.fit`.

        Returns
        -------
        GroupFits
            This model, fitted.
        """
        # Without `by` this would be a single fit. An empty list is refused with the reason.
        settings = replace(self._settings(), by=[] if self.by is None else self.by)
        self._report(self._learn(settings, X, y, sample_weight))
        return self

    def intervals(
        self, level: float = 0.95, method: Literal["profile", "linear"] = "profile"
    ) -> pd.DataFrame:
        """Return each group's confidence interval for each parameter.

        Parameters
        ----------
        level : float
            The confidence level, such as 0.95.
        method : {"profile", "linear"}
            By the profile likelihood, or as value ± t·stderr. A fit with shared parameters has
            only the second.

        Returns
        -------
        DataFrame
            A row for each group: its key, and each ``<name>_lower`` and ``<name>_upper``.
        """
        columns = list[tuple[str, Array]]()
        for name, ends in self._parameter_intervals(level, method).items():
            columns += zip(estimate_columns(name)[2:], ends.T, strict=True)
        return self.fitted.table_with_keys(columns)

    def ratios(self, reference: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Return the ratios of each group's values to those of one group, with intervals.

        Parameters
        ----------
        reference : key, optional
            That group. By default, the setting `reference`.
        level : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            A row for each group and quantity: the key, ``parameter``, ``ratio``, ``lower`` and
            ``upper``.
        """
        check_level(level)
        return self.fitted.ratio_table(self.fitted.reference(reference), level)

    def potency(self, reference: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Return the relative potency: how many times as strong as the reference each group is.

        The curves must be parallel. Give ``parallel=True``, or share every parameter but the one
        that scales the dose, such as ``ec50``.

        Parameters
        ----------
        reference : key, optional
            By default, the setting `reference`.
        level : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            A row for each other group: the key, ``potency``, ``lower``, ``upper``, and
            ``parallelism_p``, which is small if the curves are not parallel.
        """
        check_level(level)
        return self.fitted.potency_table(self.fitted.reference(reference), level)

    def population_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return the confidence interval of each value in `population`, in a mixed model.

        Parameters
        ----------
        level : float
            The confidence level, such as 0.95.

        Returns
        -------
        dict of (lower, upper)
        """
        check_level(level)
        found = self.fitted.population_estimates(level)
        return {name: (one.lower, one.upper) for name, one in found.items()}

    @property
    def population(self) -> dict[str, float]:
        return {name: found.value for name, found in self.fitted.population_estimates().items()}

    @property
    def population_stderr(self) -> dict[str, float]:
        return {name: found.stderr for name, found in self.fitted.population_estimates().items()}

    @property
    def between(self) -> dict[str, float]:
        return self.fitted.between

    @property
    def fitted(self) -> GroupedFit:
        return cast(GroupedFit, super().fitted)

    def _keep(self, fit: FormulaFit) -> None:
        assert isinstance(fit, GroupedFit)
        super()._keep(fit)
        self.table, self.f_test_ = fit.table(), fit.test
        self.rss_, self.chi2_, self.aic_, self.aicc_, self.bic_ = fit.totals().values()


def fit_groups(
    formula: Formula,
    table: Any,
    by: str | Sequence[str],
    shared: Sequence[str] | None = None,
    start: Mapping[str, Any] | None = None,
    *,
    y: Any = None,
    sample_weight: Any = None,
    **settings: Any,
) -> GroupFits:
    """Fit a formula once for each group of a table's rows.

    Parameters
    ----------
    formula : str, callable or None
        As in `FormulaRegressor`.
    table : DataFrame, PyArrow dataset or Dask table
        The rows of all groups, in any order. Or a dict of tables, whose keys fill the column `by`.
    by : str or list of str
        The column, or the columns, whose values tell the groups apart.
    shared : list of str, optional
        The parameters that take one value in all groups. Differential equations share all but
        their initial values, unless this says otherwise.
    start : dict, optional
        Starting values, for some parameters or all. Each may be a dict by group.
    y, sample_weight : str or array-like, optional
        As in `FormulaRegressor.fit`.
    **settings
        Any other setting of `GroupFits`.

    Returns
    -------
    GroupFits
        The fitted model.

    Examples
    --------
    >>> fit_groups("rate = Vm*conc/(K+conc)", table, by="well", shared=["Vm"]).table
    """
    # The settings of a single fit may be passed on whole, unless they ask for gradient descent.
    descent = {name: settings.pop(name, None) for name in DESCENT_SETTINGS}
    FormulaSettings(by=by, **{name: value for name, value in descent.items() if value is not None})
    model = GroupFits(formula, by, shared=shared, start=start, **settings)
    with quietly():
        model.fit(table, y, sample_weight)
    emit(model.findings_)
    return model
