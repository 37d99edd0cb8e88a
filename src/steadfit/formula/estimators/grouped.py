"""The scikit-learn estimator that fits a formula to each group of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self, cast

import pandas as pd

from steadfit.core.findings import emit, quietly
from steadfit.core.settings import check_level
from steadfit.core.types import Array
from steadfit.formula.estimators.base import Formula, FormulaEstimator
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.result import FormulaFit, estimate_columns
from steadfit.formula.settings import DESCENT_SETTINGS, FormulaSettings


@dataclass(eq=False, repr=False)
class GroupFits(FormulaEstimator):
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
    effects : {"correlated", "independent"}, optional
        Whether the random parameters are correlated between groups. By default they are if that is
        clearly likelier.
    parallel : bool
        Whether to fit parallel curves, for `potency`: all parameters are shared but the one that
        scales the dose.
    reference : key, optional
        The group that ratios compare with. By default, the first one fitted.
    start, fixed : dict, optional
        As in `FormulaRegressor`. A value may also be a dict by group.
    bounds, constraints, fit_range, leave_out, loss, search, sigma, absolute_sigma : optional
        As in `FormulaRegressor`. Each holds for every group.
    x_sigma, correlation, censored, event, priors, derived, intercept : optional
        Likewise.
    max_steps, random_state, n_jobs : optional
        Likewise.
    time_limit : float, optional
        The seconds after which the fit ends, for all groups together.

    Attributes
    ----------
    table : DataFrame
        A row for each group: its key, each parameter and derived quantity, their
        ``<name>_stderr``, ``rss``, and the codes of its warnings as ``findings``.
    population, population_stderr : dict of float
        With `random`, the population's value of each random and shared parameter, and its error.
    between : dict of float
        With `random`, each random parameter's standard deviation between groups.
    between_correlation : DataFrame
        With `random`, the correlations of the random parameters between groups.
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
    effects: str | None = None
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
    def between_correlation(self) -> pd.DataFrame:
        return self.fitted.between_correlation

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
