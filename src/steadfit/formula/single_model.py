"""One formula, fitted to one table."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import pandas as pd

from steadfit.core.archive import State
from steadfit.core.compute.caching import cached_property
from steadfit.core.familiar import Judge
from steadfit.core.settings import check_level, seed_of
from steadfit.core.summary import Summary
from steadfit.core.types import Array
from steadfit.formula.inference.fits import Quantity
from steadfit.formula.inputs import as_table
from steadfit.formula.migration import single_fit_from_version_1
from steadfit.formula.model import Formula, FormulaModel
from steadfit.formula.result import USUAL_LEVEL, FormulaFit, table_of
from steadfit.formula.single import fit_table
from steadfit.formula.solvers.settings import Solver
from steadfit.formula.state import fit_from, specification_from
from steadfit.formula.summary import summarise

# The attributes that are worked out when they are first read.
_ON_DEMAND = ("_judge", "covariance_", "correlation_", "aic_", "aicc_", "bic_")


class SingleModel(FormulaModel):
    """All of `FormulaRegressor` that needs no scikit-learn."""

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

    @cached_property
    def covariance_(self) -> Array:
        return self.fitted.covariances()[0]

    @cached_property
    def correlation_(self) -> Array:
        return self.fitted.covariances()[1]

    @cached_property
    def aic_(self) -> float:
        return self._criteria()["aic"]

    @cached_property
    def aicc_(self) -> float:
        return self._criteria()["aicc"]

    @cached_property
    def bic_(self) -> float:
        return self._criteria()["bic"]

    @cached_property
    def _judge(self) -> Judge:  # type: ignore[override]
        return self._fit.judge()

    def _criteria(self) -> dict[str, float]:
        return self.fitted.fits.quality.criteria(self._fit.spec)

    @property
    def peaks_(self) -> pd.DataFrame:
        return self.fitted.peak_table()

    def summary(self) -> Summary:
        return summarise(self.fitted, self.findings_)

    def select_inputs(self, X: Any) -> pd.DataFrame:
        return super().select_inputs(X if self.formula is None else as_table(X, self.formula))

    def _keep(self, fit: FormulaFit) -> None:
        spec, quality = fit.spec, fit.fits.quality
        names = spec.equation.parameters
        self._fit, self.responses_ = fit, [one.observed for one in spec.each]
        self.params_ = {name: float(fit.estimates[name].value[0]) for name in names}
        self.stderr_ = {name: float(fit.estimates[name].stderr[0]) for name in names}
        for name in _ON_DEMAND:
            vars(self).pop(name, None)
        self.derived_ = {
            name: fit.quantity(node, USUAL_LEVEL) for name, node in fit.derived.items()
        }
        self.rss_ = float(quality.rss[0])
        self.outliers_, self.cost_history_ = fit.outliers, fit.history

    def _restore(self, state: State, version: int) -> None:
        spec = specification_from(state["specification"], self.derived)
        if list(spec.curve.columns) != self.used_columns:
            raise ValueError("the formula does not match its columns")
        state = single_fit_from_version_1(state, spec) if version == 1 else state
        self._keep(FormulaFit(**fit_from(state, spec)))
