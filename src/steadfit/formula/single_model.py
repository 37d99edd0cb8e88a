"""The scikit-learn estimator that fits a formula."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import pandas as pd

from steadfit.core.archive import State
from steadfit.core.settings import check_level, seed_of
from steadfit.core.summary import Summary
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.inputs import as_table
from steadfit.formula.migration import single_fit_from_version_1
from steadfit.formula.model import Formula, FormulaModel
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, table_of
from steadfit.formula.single import fit_table
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.state import fit_from, specification_from
from steadfit.formula.summary import summarise


class FormulaRegressor(FormulaModel):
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

    archive_kind = "formula"

    def __init__(
        self,
        formula: Formula = None,
        *,
        start: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, float] | None = None,
        constraints: Sequence[str] | None = None,
        fit_range: Mapping[str, tuple[float | None, float | None]] | None = None,
        loss: str = "squared",
        solver: str = "lm",
        search: bool = True,
        sigma: Any = None,
        absolute_sigma: bool = True,
        x_sigma: Any = None,
        correlation: str | None = None,
        censored: Mapping[str, str] | None = None,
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
        self.constraints = constraints
        self.fit_range = fit_range
        self.loss = loss
        self.solver = solver
        self.search = search
        self.sigma = sigma
        self.absolute_sigma = absolute_sigma
        self.x_sigma = x_sigma
        self.correlation = correlation
        self.censored = censored
        self.derived = derived
        self.intercept = intercept
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.target_mape = target_mape
        self.random_state = random_state
        self.n_jobs = n_jobs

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
        solver = Solver(
            self.solver, self.search, self.max_steps, self.learning_rate, self.target_mape
        )
        inputs, spec = self._specified(X, y, sample_weight, solver, sigma)
        fit, findings = fit_table(spec, inputs, seed_of(self.random_state), self.n_jobs)
        self._remember_columns(inputs.given, spec.curve.columns, inputs.table.named)
        self._judge = fit.judge()
        self._keep(fit)
        self._report(findings)
        return self

    def intervals(
        self, level: float = 0.95, method: Literal["profile", "linear"] = "profile"
    ) -> dict[str, tuple[float, float]]:
        """Each parameter's confidence interval.

        Parameters
        ----------
        level : float
            The share of cases that an interval should hold.
        method : {"profile", "linear"}
            By the profile likelihood, or as value ± t·stderr.

        Returns
        -------
        dict of (lower, upper)
            An end that the data does not set is infinite.
        """
        found = self._parameter_ends(level, method).items()
        return {name: (float(ends[0, 0]), float(ends[0, 1])) for name, ends in found}

    def derive(self, expression: str, level: float = 0.95) -> Quantity:
        """An expression of the parameters, with its error by the delta method.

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
        return fit.quantity(fit.spec.quantity(expression, fit.derived), level)

    def parameter_table(self, level: float = 0.95) -> pd.DataFrame:
        """The fit as one row, in the columns of a fit by groups.

        Parameters
        ----------
        level : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            Each parameter and derived quantity with its error and interval, the fit's quality, and
            the codes of its warnings.
        """
        check_level(level)
        self._require_profile(level)
        codes = dict.fromkeys(one.code for one in self.findings_ if one.severity == "warning")
        return table_of([*self._fit.columns(level), ("findings", [", ".join(codes)])])

    def summary(self) -> Summary:
        return summarise(self.fitted, self.findings_)

    def select_inputs(self, X: Any) -> pd.DataFrame:
        return super().select_inputs(X if self.formula is None else as_table(X, self.formula))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self.formula is None or callable(self.formula)
        return tags

    def _keep(self, fit: FormulaFit) -> None:
        spec, quality = fit.spec, fit.fits.quality
        names = spec.equation.parameters
        self._fit, self.responses_ = fit, [one.observed for one in spec.each]
        self.params_ = {name: float(fit.estimates[name].value[0]) for name in names}
        self.stderr_ = {name: float(fit.estimates[name].stderr[0]) for name in names}
        self.covariance_, self.correlation_ = fit.covariances()
        self.derived_ = {
            name: fit.quantity(node, USUAL_LEVEL) for name, node in fit.derived.items()
        }
        self.peaks_, self.rss_ = fit.peak_table(), float(quality.rss[0])
        self.aic_, self.aicc_, self.bic_ = quality.criteria(spec).values()
        self.outliers_, self.cost_history_ = fit.outliers, fit.history

    def _restore(self, state: State, version: int) -> None:
        spec = specification_from(state["specification"], self.derived)
        if list(spec.curve.columns) != self.used_columns:
            raise ValueError("the formula does not match its columns")
        state = single_fit_from_version_1(state, spec) if version == 1 else state
        self._keep(FormulaFit(**fit_from(state, spec)))
