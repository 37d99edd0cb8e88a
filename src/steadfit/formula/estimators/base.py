"""The arguments and attributes that both estimators of a formula have."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.sources import FrameTable
from steadfit.core.estimator import RegressionEstimator
from steadfit.core.model import named_column
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.noise_values import named_noise, pooled_noise
from steadfit.formula.model import FormulaModel
from steadfit.formula.problem.dose_rows import without_placeholders

Formula = str | PathLike[str] | Callable[..., Any] | None


@dataclass(eq=False, repr=False, kw_only=True)
class FormulaEstimator(FormulaModel, RegressionEstimator):
    """The arguments that both estimators take. Each is a field of `FormulaSettings`."""

    start: Mapping[str, Any] | None = None
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    fixed: Mapping[str, Any] | None = None
    constraints: Sequence[str] | None = None
    priors: Mapping[str, str] | None = None
    fit_range: Mapping[str, tuple[float | None, float | None]] | None = None
    leave_out: Sequence[Any] | None = None
    loss: str | None = None
    search: bool = True
    time_limit: float | None = None
    sigma: Any = None
    absolute_sigma: bool = True
    x_sigma: Any = None
    correlation: str | None = None
    censored: Mapping[str, str] | None = None
    event: str | None = None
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
            Nor do its placeholders in the rows of doses.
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
        elif isinstance(X, pd.DataFrame) and isinstance(y, str) and y in X:
            X = without_placeholders(FrameTable(X), spec.equation, [y], self.fitted.by)[0].head
        return super().score(X, y, sample_weight)

    @property
    def noise_(self) -> dict[str, Any]:
        fit = self.fitted
        if isinstance(fit, GroupedFit) and fit.roles.own.all():
            return named_noise(fit.spec, fit.fits)
        return pooled_noise(fit.spec, fit.fits)

    @property
    def loglik_(self) -> float:
        fit = self.fitted
        if isinstance(fit, GroupedFit) and fit.population:
            return -fit.population.deviance / 2
        return -float(fit.fits.quality.deviance[fit.fits.fitted].sum()) / 2
