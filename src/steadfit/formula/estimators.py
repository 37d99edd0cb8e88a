"""The scikit-learn estimators that fit a formula, to one table or to each of its groups."""

from collections.abc import Mapping, Sequence
from typing import Any

from steadfit.core.estimator import RegressionEstimator
from steadfit.core.findings import emit, quietly
from steadfit.formula.groups.model import GroupsModel, without_descent
from steadfit.formula.model import Formula
from steadfit.formula.single_model import SingleModel


class FormulaRegressor(SingleModel, RegressionEstimator):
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
    loss : str
        "squared"; "relative", for noise in proportion to the curve; "poisson", for counts; or,
        against outliers, "huber", "soft_l1", "cauchy" or "bisquare". With "auto", the kind of
        noise is chosen by likelihood.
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
        Stops "gd" or "adam" at this mean relative error.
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
        Each named peak's centre, height, fwhm and area, with their errors.
    rss_ : float
        The residual sum of squares, unweighted, on the left side's scale and over all responses.
    responses_ : list of str
        The columns that are fitted, in the order in which `predict` gives them.
    aic_, aicc_, bic_ : float
        Information criteria.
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self.formula is None or callable(self.formula)
        return tags


class GroupFits(GroupsModel, RegressionEstimator):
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
    reference : key, optional
        The group that ratios compare with. By default, the first one fitted.
    start, fixed : dict, optional
        As in `FormulaRegressor`. A value may also be a dict by group.
    bounds, constraints, fit_range, loss, search, sigma, absolute_sigma : optional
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
    f_test_ : (f, df1, df2, p) or None
        With `shared`, the test against separate values.
    outliers_ : list
        Under a robust loss, the index labels of the outlying rows.
    findings_ : list of Finding
        Each names the groups that it is about.
    """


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
    model = GroupFits(formula, by, shared=shared, start=start, **without_descent(settings))
    with quietly():
        model.fit(table, y, sample_weight)
    emit(model.findings_)
    return model
